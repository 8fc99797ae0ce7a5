ALTER TABLE rollouts ADD COLUMN tags TEXT NOT NULL DEFAULT '[]';  -- JSON
-- It was paid for, but may not be compared with later scores.
ALTER TABLE rollouts ADD COLUMN superseded INTEGER NOT NULL DEFAULT 0;

-- The rollouts that figures may rest on. A probe only repeats another rollout, to check the evaluator.
CREATE VIEW standing_rollouts AS
SELECT * FROM rollouts r
WHERE NOT superseded AND purpose != 'probe'
    AND NOT EXISTS (SELECT 1 FROM items i WHERE i.split = r.split AND i.id = r.item AND removed);
