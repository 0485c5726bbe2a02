-- The trained segmenter of each capture.

-- A mask arrives with its camera file or alone, and a failed ingest changes nothing. Reading the latest tables of these
-- kinds instead would prevent patches of the view cache.
CREATE VIEW _captures_with_masks AS
SELECT capture_id FROM (
    SELECT source.capture_id AS capture_id, source.masks AS files, seq FROM _ledger
    WHERE kind = 'source' AND source.outcome = 'archived'
    UNION ALL
    SELECT split_part(key, '/', 2), method.settings, seq FROM _ledger WHERE kind = 'method' AND starts_with(key, 'masks/')
) GROUP BY capture_id HAVING arg_max(contains(files, '"mask":'), seq);

-- The entry of a segmentation model's scope that names an imaging setup. Its other entries are experiments.
CREATE MACRO _format_camera(modality, instrument, view_name) AS
'camera:' || concat_ws('/', modality, instrument, view_name);

-- Where scopes overlap, the model that was activated last applies. `segmenter` is the end of the capture's recipes.
CREATE VIEW _capture_segmenters AS
WITH segmenters AS (
    SELECT unnest(scope) AS experiment, scope AS model_scope, promoted_seq,
        key || replace(recipe, 'segmentation', '') AS segmenter
    FROM _models JOIN _scorers ON starts_with(recipe, 'segmentation.') WHERE active AND kind = 'segmentation'
)
SELECT capture_id, arg_max(segmenter, promoted_seq) AS segmenter
FROM _captures JOIN segmenters USING (experiment) ANTI JOIN _captures_with_masks USING (capture_id)
WHERE list_contains(model_scope, _format_camera(modality, instrument, "view")) GROUP BY capture_id;
