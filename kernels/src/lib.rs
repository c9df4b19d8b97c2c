//! GPU primitives in cubecl, and the runner that verifies and times them.
