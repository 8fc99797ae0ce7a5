-- A patch that format 2 kept as a fallback could win, so it stays among the kept.
UPDATE facts SET data = json_set(data, '$.attempt.outcome', 'accepted')
WHERE kind = 'Attempted' AND json_extract(data, '$.attempt.is_fallback');
