//! The types that every part of primfleet shares, and the rule that decides verdicts.
