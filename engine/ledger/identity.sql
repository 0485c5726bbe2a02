-- The plant and the time of each capture.
-- Stored results never name a plant, so a corrected sheet or time zone corrects them all.

CREATE TABLE _sheet AS SELECT * FROM _latest_plant WHERE NOT removed;

CREATE TABLE _excluded AS
SELECT target, reason FROM _latest_exclusion WHERE reason NOTNULL AND NOT starts_with(target, 'retracted/');

-- Captures that ingest found to be wrong. `_latest_capture` omits them; their records and pixels stay.
CREATE TABLE _retracted AS
SELECT split_part(target, '/', 2) AS capture_id, reason FROM _latest_exclusion
WHERE reason NOTNULL AND starts_with(target, 'retracted/');

-- The possible subjects of a capture: the sheet's plants and trays.
-- Ids are normalized, since macOS decomposes é in paths.
CREATE TABLE _sheet_subjects AS
SELECT * REPLACE (nfc_normalize(plant_id) AS plant_id), false AS is_tray FROM _sheet
UNION ALL BY NAME
SELECT nfc_normalize(tray_id) AS plant_id, experiment, min(season) AS season, true AS is_tray,
    json_array(experiment, tray_id)::TEXT AS key
FROM _sheet tray WHERE tray_id NOTNULL
AND NOT EXISTS (FROM _sheet WHERE plant_id = tray.tray_id AND experiment IS NOT DISTINCT FROM tray.experiment)
GROUP BY tray_id, experiment;

-- A capture joins the sheet on experiment and plant, or on the plant alone where that is unambiguous.
CREATE TABLE _subjects AS
WITH capture_subjects AS (
    SELECT *, count(capture_experiment) OVER (PARTITION BY subject) AS experiment_count
    FROM (
        SELECT DISTINCT nfc_normalize(attributes.subject) AS subject, attributes.experiment AS capture_experiment
        FROM _latest_capture
        WHERE modality NOT IN ('white', 'dark')
    )
), sheet_ids AS (
    SELECT plant_id, count(*) AS row_count, any_value(key) AS key, any_value(experiment) AS experiment,
        bool_or(experiment IS NULL) AS has_row_without_experiment
    FROM _sheet_subjects GROUP BY plant_id
), matches AS (
    SELECT subject, capture_experiment,
        sheet_ids.row_count IS NOT NULL AND (capture_experiment IS NULL OR has_row_without_experiment) AS is_ambiguous,
        coalesce(exact_match.key, CASE WHEN sheet_ids.row_count = 1 AND (
            capture_experiment IS NULL OR experiment_count = 1
            AND NOT EXISTS (FROM capture_subjects other WHERE other.capture_experiment = sheet_ids.experiment)
        ) THEN sheet_ids.key END) AS key
    FROM capture_subjects
    LEFT JOIN sheet_ids ON sheet_ids.plant_id = subject
    LEFT JOIN _sheet_subjects exact_match ON exact_match.plant_id = subject
        AND exact_match.experiment IS NOT DISTINCT FROM capture_experiment
)
SELECT subject, capture_experiment, key AS sheet_key, coalesce(is_tray, false) AS is_tray,
    coalesce(capture_experiment, experiment, 'default') AS experiment,
    season, genotype, treatment, treatment_start, replicate, "row", "column", tray_id, "position", extra,
    CASE WHEN key IS NULL AND is_ambiguous THEN 'ambiguous_plant' WHEN capture_experiment <> experiment
        THEN 'sheet_assumed' END AS flag
FROM matches LEFT JOIN _sheet_subjects USING (key);

CREATE MACRO _get_timezone(attributes) AS coalesce(attributes.timezone, getvariable('zone'));

CREATE MACRO _get_capture_time(attributes) AS timezone(_get_timezone(attributes), attributes.clock::TIMESTAMP);

-- The current references of each capture: those of its pairing, or else those that were ingested with it.
-- `problem` enters the recipes as a digest, so its text is part of the stored format.
CREATE VIEW _pairings AS
SELECT capture_id, attempt, white, dark, white_at, dark_at, flags, problem
FROM _latest_pairing SEMI JOIN _latest_capture USING (capture_id, attempt)
UNION ALL
SELECT capture_id, attempt, white, dark, if(white NOTNULL, attempt, NULL), if(dark NOTNULL, attempt, NULL), '', NULL
FROM _latest_capture ANTI JOIN _latest_pairing USING (capture_id, attempt);

CREATE TABLE _identified AS
WITH subject_captures AS (
    SELECT capture_id, source, modality, content, pixels, run_id, seq, subject AS plant_id,
        s.* EXCLUDE (subject, capture_experiment),
        attributes.instrument AS instrument, attributes.view AS "view", attributes.organ AS organ,
        attributes.zoom AS zoom, attributes.flags AS attribute_flags, attributes.clock::TIMESTAMP AS clock,
        _get_timezone(attributes) AS zone, _get_capture_time(attributes) AS captured_at, _excluded.reason AS excluded
    FROM _latest_capture
    JOIN _subjects s ON s.subject = nfc_normalize(attributes.subject)
        AND s.capture_experiment IS NOT DISTINCT FROM attributes.experiment
    LEFT JOIN _excluded ON target = capture_id
    WHERE modality NOT IN ('white', 'dark')
), duplicates AS (
    SELECT pixels FROM subject_captures WHERE excluded IS NULL GROUP BY pixels HAVING count(*) > 1
), conflicts AS (
    SELECT unnest(list(capture_id)) AS capture_id, string_agg(source, ' and ' ORDER BY source) AS sources
    FROM subject_captures WHERE captured_at IS NOT NULL AND excluded IS NULL
    GROUP BY experiment, plant_id, modality, instrument, "view", organ, zoom, captured_at HAVING count(*) > 1
), scopes AS (
    -- The numbers of the matching overrides, which together identify the capture's settings.
    SELECT capture_id, string_agg(number, ',' ORDER BY number) AS scope,
        bool_or(describes_instrument) AS has_instrument_override
    FROM subject_captures p JOIN _overrides o ON coalesce(o.experiment = p.experiment, o.experiment IS NULL)
        AND coalesce(o.instrument = p.instrument, o.instrument IS NULL) AND coalesce(o.view = p.view, o.view IS NULL)
        AND coalesce(o.zoom = p.zoom, o.zoom IS NULL) AND coalesce(o.since <= clock::DATE, o.since IS NULL)
        AND coalesce(o.until >= clock::DATE, o.until IS NULL)
    GROUP BY capture_id
), offset_changes AS (
    -- Only captures on the few days on which a zone's UTC offset changes can have an ambiguous time.
    SELECT zone, day FROM (SELECT DISTINCT zone, clock::DATE AS day FROM subject_captures)
    WHERE epoch(timezone(zone, day + INTERVAL 26 HOUR)) - epoch(timezone(zone, day - INTERVAL 2 HOUR)) <> 28 * 3600
), ambiguous_times AS (
    SELECT capture_id FROM subject_captures p JOIN offset_changes c ON c.zone = p.zone AND day = clock::DATE
    WHERE timezone(p.zone, captured_at) <> clock OR timezone(p.zone, to_timestamp(epoch(captured_at) + 3600)) = clock
        OR timezone(p.zone, to_timestamp(epoch(captured_at) - 3600)) = clock
)
SELECT subject_captures.* EXCLUDE (flag, attribute_flags, clock, zone),
    concat(scope, if(regexp_matches("view", '(?i)^(top|tv)(view)?([^a-z]|$)'), '/top', '')) AS scope,
    captured_at::DATE - treatment_start AS days_after_treatment,
    conflicts.sources || ' claim the same plant, view and time' AS conflict,
    concat_ws('.', capture_id, content, coalesce(white, md5(problem)[:8], ''), coalesce(dark, '')) AS inputs,
    concat_ws(',', nullif(attribute_flags, ''), nullif(_pairings.flags, ''), flag,
        CASE WHEN captured_at IS NULL THEN 'time_unknown' END,
        CASE WHEN ambiguous_times.capture_id IS NOT NULL THEN 'time_ambiguous' END,
        CASE WHEN NOT coalesce(has_instrument_override, false)
            AND instrument IN (SELECT instrument FROM _overrides WHERE describes_instrument)
            THEN 'outside_instrument_dates' END,
        CASE WHEN duplicates.pixels IS NOT NULL THEN 'duplicate_pixels' END,
        CASE WHEN conflicts.sources IS NOT NULL THEN 'conflict' END,
        CASE WHEN excluded IS NOT NULL THEN 'excluded' END) AS flags
FROM subject_captures JOIN _pairings USING (capture_id) LEFT JOIN duplicates USING (pixels)
LEFT JOIN conflicts USING (capture_id)
LEFT JOIN scopes USING (capture_id) LEFT JOIN ambiguous_times USING (capture_id);
