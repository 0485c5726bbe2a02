"""Project maintenance: corrections, verification, repair, cleanup, run reports and failure notifications."""
