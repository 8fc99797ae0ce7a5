"""The default planner, and the planners and the selection of the papers."""
