"""`summarize`: from a results folder to effort, activity and detection histories."""
