-- Failures with nothing on record no longer make this statement, so the label is kept unchecked.
DELETE FROM pattern_claims WHERE claim = 'Failed with no feedback';
