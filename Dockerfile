FROM python:3.14-slim
# PyTorch's default build carries CUDA. For a smaller image, name its CPU index here.
ARG PIP_EXTRA_INDEX_URL
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[kubernetes]' && rm -r /source
USER 1000
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba DO_NOT_TRACK=1
CMD ["phenomill", "--help"]
