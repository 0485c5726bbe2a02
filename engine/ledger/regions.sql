-- The plants in each capture: its subject, or in a tray those that the sheet puts at its positions.

CREATE VIEW _captures AS
SELECT * REPLACE (
    if(is_tray AND scope NOT IN (SELECT scope FROM _positions), _join_flags(flags, 'tray_not_split', ''),
        flags) AS flags
) FROM _identified;

CREATE TABLE _tray_regions AS
WITH tray_plants AS (
    SELECT *, json_array(experiment, tray_id)::TEXT AS tray_key,
        regexp_replace(upper("position"), '^([A-Z]?)0+', '\1') AS position_label
    FROM _sheet WHERE tray_id NOTNULL
), occupied_positions AS (
    SELECT DISTINCT ON (scope, region, tray_key) tray_plants.*, scope, region
    FROM tray_plants JOIN (SELECT scope, region, unnest([number, name]) AS position_label FROM _positions)
        USING (position_label) ORDER BY seq DESC
)
SELECT c.* REPLACE (
    coalesce(s.plant_id, c.plant_id || '/' || number) AS plant_id, c.plant_id AS tray_id, number AS "position",
    s.key AS sheet_key, coalesce(s.season, c.season) AS season, s.genotype AS genotype, s.treatment AS treatment,
    s.treatment_start AS treatment_start, s.replicate AS replicate, s."row" AS "row", s."column" AS "column",
    s.extra AS extra, captured_at::DATE - s.treatment_start AS days_after_treatment
), p.region
FROM _captures c JOIN _positions p USING (scope)
LEFT JOIN occupied_positions s ON s.tray_key = c.sheet_key AND s.scope = c.scope AND s.region = p.region;

CREATE VIEW _regions AS
SELECT *, 1::BIGINT AS region FROM _captures ANTI JOIN _positions USING (scope) UNION ALL FROM _tray_regions;

-- The time at which an experiment's rounds start, in seconds from midnight. If imaging continues through midnight, a
-- round starts after the longest gap, so that a night is one round. It takes the date that has most of its captures.
CREATE VIEW _round_starts AS
WITH times_of_day AS (
    SELECT experiment, epoch(captured_at::TIMESTAMP) % 86400 AS time_of_day, count(*) AS region_count
    FROM _regions WHERE captured_at NOTNULL AND excluded IS NULL GROUP BY ALL
), gaps AS (
    SELECT *, time_of_day - coalesce(lag(time_of_day) OVER by_time,
        max(time_of_day) OVER by_experiment - 86400) AS gap_seconds,
        2 * (sum(region_count) OVER by_time - region_count) > sum(region_count) OVER by_experiment AS is_after_median
    FROM times_of_day WINDOW by_experiment AS (PARTITION BY experiment),
        by_time AS (PARTITION BY experiment ORDER BY time_of_day)
)
SELECT experiment,
    if(arg_min(gap_seconds, time_of_day) >= 6 * 3600, 0,
        arg_max(time_of_day - if(is_after_median, 86400, 0), (gap_seconds, -time_of_day))) AS start_seconds
FROM gaps GROUP BY experiment;

-- Controls often have no treatment start, and take their genotype's or their experiment's.
-- `day` is for a time axis, and needs neither.
CREATE VIEW _days AS
WITH dated_regions AS (
    SELECT capture_id, region, experiment, genotype, treatment_start, start_seconds, excluded,
        (captured_at::TIMESTAMP - to_seconds(start_seconds))::DATE AS round_date
    FROM _regions LEFT JOIN _round_starts USING (experiment)
), start_dates AS (
    SELECT experiment, genotype, min(treatment_start) AS genotype_start,
        min(genotype_start) OVER by_experiment AS experiment_start,
        min(min(round_date) FILTER (excluded IS NULL)) OVER by_experiment AS first_round_date
    FROM dated_regions GROUP BY experiment, genotype WINDOW by_experiment AS (PARTITION BY experiment)
)
SELECT capture_id, region, round_date,
    round_date - coalesce(treatment_start, genotype_start, experiment_start) AS treated_day,
    coalesce(treated_day, round_date - first_round_date) AS day,
    if(start_seconds IS NULL, 0, round_date - DATE '1970-01-01')::INT AS round
FROM dated_regions d JOIN start_dates s ON s.experiment = d.experiment AND s.genotype IS NOT DISTINCT FROM d.genotype;

CREATE VIEW _seasons AS
SELECT season, max(captured_at) AS last FROM _regions
WHERE season NOTNULL AND excluded IS NULL GROUP BY season;

CREATE VIEW _unlisted_captures AS FROM _captures WHERE sheet_key IS NULL AND EXISTS (FROM _sheet);
