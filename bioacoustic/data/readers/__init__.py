"""Reading labelled data as users keep it: folders, tables and annotations. `load` is the way in."""
