-- Earlier results, corrections, and the provenance of each value.

CREATE VIEW trait_history AS
SELECT t.capture_id, t.region, organ, trait, "value", label, t.flags, t.reason, m.name AS model,
    m.version AS model_version, h.attempt IS NOT NULL AS is_current, r.run_id, r.program, r.recipe,
    to_timestamp(r.seq / 1e9) AS computed_at
FROM _traits t
JOIN (FROM _result_history QUALIFY seq = min(seq) OVER (PARTITION BY attempt)) r ON r.attempt = t.attempt
LEFT JOIN _heads h ON h.attempt = t.attempt
LEFT JOIN _models m ON m.stage = r.stage;

-- The scores of every model version.
CREATE VIEW model_scores AS
SELECT capture_id, t.region, plant_id, experiment, genotype, treatment, captured_at, days_after_treatment,
    model, model_version, active, trait, "value", label
FROM _traits t JOIN _all_heads h USING (capture_id, attempt) JOIN (FROM _regions) c USING (capture_id)
WHERE model NOTNULL AND c.region = t.region;

-- The origin of the masks in each revision of a capture that has supplied ones.
CREATE TABLE _supplied_masks AS
SELECT split_part(method, '/', 2) AS capture_id, split_part(method, '/', 3) AS content, settings AS document,
    settings ->> '$.mask.file' AS mask, settings ->> '$.mask.digest' AS mask_digest,
    settings ->> '$.stem.file' AS stem, settings ->> '$.stem.digest' AS stem_digest
FROM _latest_method WHERE starts_with(method, 'masks/') AND settings <> '{}';

-- Each record of the captures that ever had a supplied mask.
CREATE VIEW _mask_history AS
SELECT capture_id, seq, run_id, mask, mask_digest, stem, stem_digest FROM (
    SELECT key AS capture_id, capture.content AS content, seq, run_id FROM _ledger
    WHERE kind = 'capture' AND key IN (SELECT capture_id FROM _supplied_masks)
) LEFT JOIN _supplied_masks USING (capture_id, content);

CREATE VIEW corrections AS
WITH entries AS (
    SELECT seq, run_id, 'plant' AS kind, key, plant.plant_id AS subject,
        json_merge_patch(to_json(plant), '{"extra": null, "sheet": null}', plant.extra) AS state
    FROM _ledger WHERE kind = 'plant'
    UNION ALL
    SELECT seq, run_id, kind, key, key,
        json_merge_patch(to_json(capture.attributes), json_object('source', capture.source))
    FROM _ledger WHERE kind = 'capture' QUALIFY count(*) OVER (PARTITION BY key) > 1
    UNION ALL
    SELECT seq, run_id, if(starts_with(key, 'retracted/'), 'retraction', kind), key, split_part(key, '/', -1),
        json_object('reason', exclusion.reason)
    FROM _ledger WHERE kind = 'exclusion'
    UNION ALL
    SELECT seq, run_id, 'mask', capture_id, capture_id, to_json(struct_pack(mask, mask_digest, stem, stem_digest))
    FROM _mask_history
), changes AS (
    SELECT *, lag(state, 1, if(kind IN ('exclusion', 'retraction', 'mask'), '{}', NULL)::JSON)
        OVER (PARTITION BY kind, key ORDER BY seq) AS previous_state
    FROM entries
), fields AS (
    SELECT *, unnest(list_distinct(json_keys(state) || json_keys(previous_state))) AS field FROM changes
    WHERE previous_state NOTNULL
)
SELECT to_timestamp(seq / 1e9) AS changed_at, run_id, kind, subject, field,
    (previous_state::MAP(TEXT, TEXT))[field] AS "before", (state::MAP(TEXT, TEXT))[field] AS "after"
FROM fields WHERE "before" IS DISTINCT FROM "after";

-- One row for each current result and each of its input captures.
CREATE VIEW _provenance AS
WITH heads AS (
    SELECT h.*, unnest(list_filter(string_split(h.recipe, '+'),
        lambda part: _recipe_method(part) <> '')) AS input_recipe
    FROM _heads h
), first_records AS (
    SELECT attempt, arg_min(run_id, seq) AS run_id, arg_min(program, seq) AS program, min(seq) AS seq
    FROM _result_history GROUP BY attempt
), revisions AS (
    SELECT key AS input_id, capture.content AS content, arg_max(capture, seq) AS revision FROM _ledger
    WHERE kind = 'capture'
    GROUP BY ALL
), reference_files AS (
    SELECT digest, min(source) AS source FROM _references GROUP BY digest
)
SELECT h.attempt, h.capture_id, h.region, if(model IS NULL, h.stage, 'score') AS stage,
    coalesce(model, segmenter.name) AS model, coalesce(model_version, segmenter.version) AS model_version, stale,
    input_id, revision.source AS source, revision.pixels AS source_digest,
    nullif(_recipe_white(input_recipe), '') AS white_id,
    if(revision.white = _recipe_white(input_recipe), revision.white_source, w.source) AS white,
    nullif(_recipe_dark(input_recipe), '') AS dark_id,
    if(revision.dark = _recipe_dark(input_recipe), revision.dark_source, d.source) AS dark,
    _latest_method.settings, _recipe_method(input_recipe) AS settings_digest,
    f.program, f.run_id, to_timestamp(f.seq / 1e9) AS computed_at, h.recipe,
    mask, mask_digest, stem, stem_digest
FROM heads h JOIN first_records f USING (attempt)
JOIN revisions ON input_id = _recipe_capture(input_recipe) AND revisions.content = _recipe_content(input_recipe)
LEFT JOIN _supplied_masks m ON m.capture_id = input_id AND m.content = revisions.content
LEFT JOIN _models segmenter ON segmenter.key = _recipe_segmenter(input_recipe)
LEFT JOIN reference_files w ON w.digest = _recipe_white(input_recipe)
LEFT JOIN reference_files d ON d.digest = _recipe_dark(input_recipe)
LEFT JOIN _latest_method ON _latest_method.method = _recipe_layout(input_recipe) || '.' || _recipe_method(input_recipe);

CREATE VIEW provenance AS SELECT * EXCLUDE (attempt) FROM _provenance;
