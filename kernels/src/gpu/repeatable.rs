//! Making one kernel always give one source.
//!
//! cubecl orders a kernel's variables, types and shared arrays by walking hash tables, so each
//! process would compile a slightly different kernel. A compiled kernel is kept for as long as its
//! artifact, so that difference would show in every round, as a change that no commit made.

use std::{cmp::Reverse, sync::LazyLock};

use cubecl::{Compiler, prelude::KernelDefinition, wgpu::AutoCompiler};
use cubecl_cpp::shared::{CppCompiler, Dialect, SharedMemory};
use regex::{Captures, Regex};

pub fn order_variables(definition: &mut KernelDefinition) {
    let mut variables = definition.body.allocator.take_variables();
    variables.sort_by_key(|variable| variable.index());
    definition.body.locals.extend(variables);
}

pub trait Repeatable: Compiler {
    /// Settles what is still left to chance in `kernel`, and gives its source.
    fn source(kernel: &mut Self::Representation) -> String;
}

/// SPIR-V is left as it is: its optimiser's own order is out of reach.
impl Repeatable for AutoCompiler {
    fn source(kernel: &mut Self::Representation) -> String {
        kernel.to_string()
    }
}

impl<D: Dialect> Repeatable for CppCompiler<D> {
    fn source(kernel: &mut Self::Representation) -> String {
        use SharedMemory::{Array, Value};
        let arrays = &mut kernel.body.shared_memories;
        arrays.sort_by_key(|(Array { index, align, .. } | Value { index, align, .. })| {
            (Reverse(*align), *index)
        });
        let mut end = 0usize;
        for array in arrays {
            let start = end.next_multiple_of(array.align());
            end = start + array.size();
            let (Array { offset, .. } | Value { offset, .. }) = array;
            *offset = start;
        }
        order_vector_types(&kernel.to_string())
    }
}

fn order_vector_types(source: &str) -> String {
    static TYPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^struct __align__\([0-9]+\) [^{}]*\{[^{}]*\};").unwrap());
    let mut types: Vec<_> = TYPE.find_iter(source).map(|found| found.as_str()).collect();
    types.sort_unstable();
    let mut types = types.into_iter();
    TYPE.replace_all(source, |_: &Captures| types.next().unwrap_or_default()).into_owned()
}
