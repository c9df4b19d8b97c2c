//! The primfleet coordinator: plans, schedules, stores and serves runs.
