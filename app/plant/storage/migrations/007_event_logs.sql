-- The failures that a plant has logged for a unit, as the JSON rows of the uploaded table.
CREATE TABLE event_logs (
    unit INTEGER PRIMARY KEY REFERENCES units ON DELETE CASCADE,
    name TEXT NOT NULL,
    cells TEXT NOT NULL,
    date_order TEXT
);
