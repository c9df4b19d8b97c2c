//! What a kernel is, in a form that can be compared between two builds of the runner.

use std::hash::{Hash, Hasher};

use anyhow::{Context, Result};
use cubecl::prelude::KernelDefinition;
use cubecl_runtime::kernel::Visibility;
use sha2::{Digest as _, Sha256};

use super::{Launch, repeatable::order_variables, task::Deferred};

pub type Digest = [u8; 32];

pub struct Signature {
    /// Its entry point.
    pub name: String,
    /// Of all that a back end's compiler is given.
    pub digest: Digest,
    /// For each of its buffers.
    read_only: Vec<bool>,
}

impl Signature {
    /// Expands the kernel to cubecl's intermediate form, which is far quicker than compiling it.
    pub fn of(Launch { task, mode }: &Launch) -> Result<Signature> {
        let expanded = task.compile(&mut Deferred, &(), *mode, task.address_type())?;
        let mut definition = expanded.repr.context("the kernel has no definition")?.0;
        order_variables(&mut definition);
        let KernelDefinition { buffers, tensor_maps, scalars, cube_dim, body, options } =
            definition;
        let interface = format!("{buffers:?} {tensor_maps:?} {scalars:?} {cube_dim:?} {mode:?}");
        Ok(Signature {
            digest: digest_of((interface, task.address_type(), body, options, expanded.source)),
            name: expanded.entrypoint_name,
            read_only: buffers.iter().map(|it| it.visibility == Visibility::Read).collect(),
        })
    }

    pub fn may_write(&self, buffer: usize) -> bool {
        self.read_only.get(buffer) != Some(&true)
    }
}

/// SHA-256 of what `value` gives a hasher.
pub fn digest_of(value: impl Hash) -> Digest {
    struct Wide(Sha256);
    impl Hasher for Wide {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        fn finish(&self) -> u64 {
            unreachable!("only the whole digest is taken")
        }
    }
    let mut hasher = Wide(Sha256::new());
    value.hash(&mut hasher);
    hasher.0.finalize().into()
}
