-- The current results, and the views that users query. Names that begin with _ are internal.

CREATE VIEW _requested_tasks AS
SELECT capture_id, 0::BIGINT AS region, stage, concat_ws('.', inputs, method, segmenter) AS recipe
FROM _captures JOIN _requested_methods USING (scope, modality) LEFT JOIN _capture_segmenters USING (capture_id)
WHERE excluded IS NULL;

CREATE TABLE _models AS
SELECT m.*, 'model/' || m.key AS stage, p.seq AS promoted_seq, coalesce(p.seq > coalesce(d.seq, 0), false) AS active
FROM _latest_model m LEFT JOIN _latest_promotion p ON p.attempt = m.attempt AND p.name = m.name
LEFT JOIN _latest_promotion d ON d.name = 'deactivated/' || m.name;

CREATE MACRO _is_revised(stored_recipe, requested_recipe) AS NOT contains(requested_recipe, '+')
    AND _recipe_content(stored_recipe) <> _recipe_content(requested_recipe);

CREATE MACRO _get_mask_digests(recipe) AS (
    SELECT any_value([m.mask_digest, m.stem_digest]) FROM _supplied_masks m
    WHERE m.capture_id = _recipe_capture(recipe) AND m.content = _recipe_content(recipe)
);

CREATE MACRO _get_stale_reason(stored_recipe, requested_recipe) AS CASE
    WHEN stored_recipe IS NULL THEN if(contains(requested_recipe, '+'), 'it has no score yet', 'it is new')
    WHEN stored_recipe = requested_recipe THEN 'what was stored is damaged'
    WHEN contains(requested_recipe, '+') THEN 'its features, or the captures that go with it, changed'
    WHEN _get_mask_digests(stored_recipe) IS DISTINCT FROM _get_mask_digests(requested_recipe)
        THEN 'its supplied mask changed'
    WHEN _is_revised(stored_recipe, requested_recipe) THEN 'the camera file changed'
    WHEN (_recipe_white(stored_recipe), _recipe_dark(stored_recipe)) <> (_recipe_white(requested_recipe),
        _recipe_dark(requested_recipe)) THEN 'its references changed'
    WHEN (_recipe_segmenter(stored_recipe), _recipe_segmenter_version(stored_recipe)) <> (
        _recipe_segmenter(requested_recipe), _recipe_segmenter_version(requested_recipe))
        THEN 'its segmentation model changed'
    ELSE 'a setting changed' END;

-- A recipe consists of input recipes joined by +. It is stale if one of them is no longer requested. It is invalid, and
-- hidden, if it depends on an excluded or retracted capture, a retired reference, or another layout of its tray.
CREATE TABLE _stale AS
SELECT seq, bool_or(
    list_has_any([_recipe_capture(recipe), _recipe_white(recipe), _recipe_dark(recipe)],
        (SELECT coalesce(list(target), []) FROM _excluded))
    OR _recipe_capture(recipe) IN (SELECT capture_id FROM _retracted)
    OR coalesce(_recipe_layout(recipe) <> layout, false)
) AS is_invalid
FROM (
    SELECT seq, unnest(string_split(recipe, '+')) AS recipe
    FROM (SELECT seq, recipe FROM _latest_result UNION ALL SELECT seq, recipe FROM _latest_failure)
)
ANTI JOIN (SELECT recipe FROM _requested_tasks UNION ALL SELECT recipe FROM _scorers) USING (recipe)
LEFT JOIN (SELECT capture_id, _recipe_layout(recipe) AS layout FROM _requested_tasks WHERE stage = 'mask')
    ON capture_id = _recipe_capture(recipe)
WHERE NOT starts_with(recipe, 'regions.')
GROUP BY seq;

-- Includes the heads of inactive model versions.
CREATE VIEW _all_heads AS
SELECT r.*, s.seq IS NOT NULL AS stale, m.name AS model, m.version AS model_version, m.active, m.kind, m.outdated
FROM _latest_result r ANTI JOIN _latest_loss USING (attempt) LEFT JOIN _stale s USING (seq)
LEFT JOIN _models m USING (stage)
WHERE r.attempt IS NOT NULL AND NOT coalesce(is_invalid, false);

CREATE VIEW _heads AS FROM _all_heads WHERE coalesce(active, true);

CREATE VIEW _failures AS
SELECT f.* FROM _latest_failure f
ANTI JOIN _stale USING (seq)
LEFT JOIN _latest_result r ON r.key = f.key
LEFT JOIN _models m ON m.stage = f.stage
WHERE coalesce(r.seq < f.seq, true) AND coalesce(m.active, true);

CREATE VIEW _result_history AS
SELECT unnest(result), seq, run_id, program FROM _ledger WHERE kind = 'result' AND result.attempt IS NOT NULL;

-- The attempts that have rows in each table.
CREATE VIEW _attempts_in_traits AS
SELECT DISTINCT attempt FROM _result_history ANTI JOIN _latest_loss USING (attempt)
WHERE stage NOT IN ('mask', 'features');

CREATE VIEW _attempts_in_curves AS
SELECT DISTINCT attempt FROM _result_history ANTI JOIN _latest_loss USING (attempt)
WHERE stage = 'features' AND list_sum(sizes) > 0;

CREATE MACRO _join_flags(first_flags, second_flags, third_flags) AS
concat_ws(',', nullif(first_flags, ''), nullif(second_flags, ''), nullif(third_flags, ''));

CREATE MACRO _deduplicate_flags(flags) AS coalesce(array_to_string(list_sort(list_distinct(string_split(flags, ','))),
    ','), '');

CREATE VIEW _unread_sources AS
FROM _latest_source WHERE outcome IN ('failed', 'waiting');

CREATE VIEW captures AS
WITH progress AS (
    SELECT capture_id, count(*) FILTER (model IS NULL AND NOT stale) AS up_to_date_count, bool_or(stale) AS stale,
        any_value(reason) FILTER (stage = 'mask') AS reason,
        _deduplicate_flags(string_agg(nullif(flags, ''), ',')) AS flags
    FROM _heads GROUP BY capture_id
), failures AS (
    SELECT capture_id, min(reason) AS reason FROM (
        SELECT capture_id, reason FROM _failures
        UNION ALL SELECT capture_id, reason FROM _latest_source WHERE outcome = 'failed'
    ) GROUP BY capture_id
)
SELECT capture_id, plant_id, experiment, captured_at, modality, source,
    CASE WHEN excluded NOTNULL THEN 'done' WHEN failures.reason NOTNULL THEN 'failed'
        WHEN up_to_date_count = 3 THEN 'done' ELSE 'pending' END AS status,
    coalesce(excluded, failures.reason, conflict, progress.reason) AS reason,
    _join_flags(progress.flags, c.flags, CASE WHEN stale THEN 'stale' END) AS flags,
    season, genotype, treatment, days_after_treatment, instrument, "view", zoom
FROM _captures c LEFT JOIN progress USING (capture_id) LEFT JOIN failures USING (capture_id)
UNION ALL BY NAME
SELECT capture_id, subject AS plant_id, coalesce(experiment, 'default') AS experiment, modality, path AS source,
    if(outcome = 'failed', 'failed', 'pending') AS status, reason, '' AS flags
FROM _unread_sources ANTI JOIN _captures USING (capture_id);

-- Each plant in each result that has rows.
CREATE VIEW _current AS
SELECT h.attempt, stage, model, model_version, stale, NOT contains(h.flags, 'uncalibrated') AS calibrated,
    _recipe_method(split_part(recipe, '+', if(model IS NULL, 1, 2))) AS settings,
    _join_flags(c.flags, CASE WHEN stale THEN 'stale' END,
        CASE WHEN outdated NOTNULL AND kind = 'fusion' THEN 'labels_changed' END) AS capture_flags,
    capture_id, c.region, plant_id, experiment, season, genotype, treatment, treatment_start, captured_at,
    days_after_treatment,
    day, treated_day, round, round_date, instrument, "view", zoom, organ AS only_organ, modality, replicate, "row",
    "column", tray_id, "position", extra
FROM _heads h JOIN (FROM _regions JOIN _days USING (capture_id, region)) c USING (capture_id) WHERE stage <> 'mask';

-- Where a capture shows one organ alone, what was measured as the whole plant is that organ.
CREATE VIEW _values AS
SELECT c.* EXCLUDE (stage, only_organ, capture_flags), trait, "value", label, unit, reason, bands,
    CASE WHEN trait = 'stress_class' THEN organ ELSE coalesce(only_organ, organ) END AS organ,
    _join_flags(t.flags, capture_flags, '') AS flags,
    -- Values of different origins must not be combined in one time course.
    concat_ws(', ', 'model ' || model, instrument, nullif(modality, 'hyperspectral'), "view", 'zoom ' || zoom,
        if(calibrated, NULL, 'uncalibrated')) AS origin
FROM _traits t JOIN (FROM _current WHERE stage <> 'features') c USING (attempt, region)
LEFT JOIN trait_catalog USING (trait)
WHERE only_organ IS NULL OR t.organ = 'plant';

CREATE VIEW traits AS
SELECT capture_id, region, plant_id, experiment, season, genotype, treatment, captured_at, days_after_treatment,
    instrument, "view", organ, trait, "value", label, unit, model, flags,
    reason, modality, model_version, calibrated, settings, bands, tray_id, "position", zoom
FROM _values;

CREATE VIEW _organ_curves AS
SELECT c.* EXCLUDE (only_organ, capture_flags), coalesce(only_organ, organ) AS organ,
    _join_flags(t.flags, capture_flags, '') AS flags,
    axis, "values", protocol
FROM _curves t JOIN (FROM _current WHERE stage = 'features') c USING (attempt, region)
WHERE only_organ IS NULL OR t.organ = 'plant';

CREATE VIEW _curve_points AS
SELECT capture_id, region, plant_id, experiment, season, genotype, treatment, captured_at, days_after_treatment,
    instrument, "view", organ, zoom, modality, flags,
    generate_subscripts("values", 1) - 1 AS point_index, unnest(axis) AS x,
    nullif(unnest("values"), 'nan'::FLOAT) AS "value"
FROM _organ_curves;

CREATE VIEW spectra AS
SELECT * EXCLUDE (modality, point_index) RENAME (x AS wavelength) FROM _curve_points WHERE modality = 'hyperspectral';

CREATE VIEW kinetics AS
SELECT * EXCLUDE (modality) RENAME (point_index AS frame, x AS time_s) FROM _curve_points
WHERE modality = 'fluorescence';

CREATE VIEW models AS SELECT name, version, kind, active, scope, trained_at, summary, outdated, key AS model_id
FROM _models;

CREATE VIEW runs AS SELECT run_id, flow, started_at, finished_at, counts, report FROM _latest_run;

CREATE VIEW _reports AS SELECT seq, report FROM _latest_run WHERE flow = 'nightly' AND report NOTNULL ORDER BY seq DESC;

-- Each plant in each capture whose features are stored.
CREATE VIEW _features AS
SELECT c.* EXCLUDE (flags, run_id, seq), day, round, h.attempt, h.recipe, h.stale, sizes[c.region] AS size,
    region_flags[c.region] AS flags
FROM _regions c JOIN _days USING (capture_id, region) JOIN _heads h USING (capture_id) WHERE stage = 'features';
