//! A [`TileConfig`] as the tuning table spells it.

use anyhow::{Result, bail};

use super::{BlockMethod, TileConfig};
use crate::family::Config;

impl BlockMethod {
    pub(crate) const ALL: [Self; 2] = [Self::UsingWarpScan, Self::ReduceThenScan];

    /// rocPRIM's name for it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::UsingWarpScan => "using_warp_scan",
            Self::ReduceThenScan => "reduce_then_scan",
        }
    }
}

impl TileConfig {
    /// This fallback, with whichever of `bs`, `ipt` and `method` the table has.
    pub(crate) fn overridden(mut self, config: &Config) -> Result<Self> {
        if config.value("bs").is_ok() {
            self.block_size = config.number("bs")?;
        }
        if config.value("ipt").is_ok() {
            self.items_per_thread = config.number("ipt")?;
        }
        if config.value("method").is_ok() {
            let name = config.text("method")?;
            let Some(method) = BlockMethod::ALL.into_iter().find(|method| method.name() == name)
            else {
                bail!(
                    "the setting `method` must be using_warp_scan or reduce_then_scan, not {name}"
                );
            };
            self.method = method;
        }
        Ok(self)
    }
}
