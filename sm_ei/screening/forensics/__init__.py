"""Election forensics: tests for patterns that many units share."""
