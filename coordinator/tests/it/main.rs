//! The `coordinator` and `agent` binaries, used as their users use them.

mod submit;
mod support;
