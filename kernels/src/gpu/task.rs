//! Kernels that are not yet tied to a back end's compiler.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError, atomic::Ordering},
};

use cubecl::{
    CompilationError, Compiler, CubeTask,
    ir::ElemType,
    prelude::*,
    server::{Handle, KernelArguments},
};

use super::{
    Client, Info,
    repeatable::{Repeatable, order_variables},
};

pub type Task = Box<dyn CubeTask<Deferred>>;

/// A compiler that hands back the definition, for the real back end's compiler to take.
#[derive(Debug, Clone)]
pub struct Deferred;

pub struct Definition(pub(super) KernelDefinition);

/// Shows nothing: a task's source is empty unless it is [`Native`].
impl fmt::Display for Definition {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

impl Compiler for Deferred {
    type Representation = Definition;
    type CompilationOptions = ();

    fn compile(
        &mut self,
        kernel: KernelDefinition,
        _: &(),
        _: ExecutionMode,
        _: StorageType,
    ) -> Result<Definition, CompilationError> {
        Ok(Definition(kernel))
    }

    fn elem_size(&self, elem: ElemType) -> usize {
        elem.size()
    }

    fn extension(&self) -> &'static str {
        "ir"
    }
}

/// Compiles `task` with a real back end's compiler.
pub fn compile<C: Repeatable>(
    task: &Task,
    compiler: &mut C,
    options: &C::CompilationOptions,
    mode: ExecutionMode,
) -> Result<CompiledKernel<C>, CompilationError> {
    let deferred = task.compile(&mut Deferred, &(), mode, task.address_type())?;
    let Definition(mut definition) = deferred.repr.expect("every task keeps its definition");
    order_variables(&mut definition);
    // cubecl's C++ compilers number their temporaries from one global counter, and each resets it.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut repr = compiler.compile(definition, options, mode, task.address_type())?;
    Ok(CompiledKernel {
        entrypoint_name: deferred.entrypoint_name,
        debug_name: deferred.debug_name,
        source: if deferred.source.is_empty() { C::source(&mut repr) } else { deferred.source },
        repr: Some(repr),
        cube_dim: deferred.cube_dim,
        debug_info: None,
    })
}

/// A task as a real back end takes it.
pub struct Forwarded(pub Task, pub Arc<Info>);

impl KernelMetadata for Forwarded {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn id(&self) -> KernelId {
        self.0.id()
    }

    fn address_type(&self) -> StorageType {
        self.0.address_type()
    }
}

impl<C: Repeatable> CubeTask<C> for Forwarded {
    fn compile(
        &self,
        compiler: &mut C,
        options: &C::CompilationOptions,
        mode: ExecutionMode,
        _: StorageType,
    ) -> Result<CompiledKernel<C>, CompilationError> {
        self.1.compiled_on_launch.fetch_add(1, Ordering::Relaxed);
        compile(&self.0, compiler, options, mode)
    }
}

/// A one-thread kernel written in HIP and CUDA's C++, whose parameters are all pointers.
#[derive(Clone, Copy)]
pub struct Native {
    pub source: &'static str,
    pub entry: &'static str,
}

impl Native {
    pub(super) const NAME: &str = "native";

    pub fn launch(self, client: &Client, buffers: impl IntoIterator<Item = Handle>) {
        let buffers = buffers.into_iter().map(Handle::binding).collect();
        let arguments = KernelArguments::new().with_buffers(buffers);
        client.launch(Box::new(self), CubeCount::new_single(), arguments);
    }
}

impl KernelMetadata for Native {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn id(&self) -> KernelId {
        KernelId::new::<Self>().info(self.entry)
    }

    fn address_type(&self) -> StorageType {
        AddressType::U32.unsigned_type()
    }
}

impl CubeTask<Deferred> for Native {
    fn compile(
        &self,
        _: &mut Deferred,
        _: &(),
        _: ExecutionMode,
        _: StorageType,
    ) -> Result<CompiledKernel<Deferred>, CompilationError> {
        let cube_dim = CubeDim::new_single();
        // The back ends read the shared memory size from a definition, so give them an empty one.
        let empty = KernelBuilder::new().build(KernelSettings::default().cube_dim(cube_dim));
        Ok(CompiledKernel {
            entrypoint_name: self.entry.to_owned(),
            debug_name: None,
            source: self.source.to_owned(),
            repr: Some(Definition(empty)),
            cube_dim,
            debug_info: None,
        })
    }
}
