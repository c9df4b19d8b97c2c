//! Small helpers for making data frames.

use polars::prelude::{Column, NamedFrom, Series};

/// Why a query over a frame that was built in the same function cannot fail.
pub const WELL_FORMED: &str = "the frame has every column that is asked of it";

/// A frame with a row for each invocation takes this many cases at a time, which bounds its memory.
pub const CASES_AT_ONCE: usize = 4096;

/// A column with a value for each of `rows`.
pub fn column<'a, Row, Value, Kind: ?Sized>(
    name: &str,
    rows: &'a [Row],
    value: impl FnMut(&'a Row) -> Value,
) -> Column
where
    Series: NamedFrom<Vec<Value>, Kind>,
{
    Column::new(name.into(), rows.iter().map(value).collect::<Vec<_>>())
}

/// Binds each name to the frame's column of that name, which must have the given type.
macro_rules! columns {
    ($frame:expr; $($kind:ident: $($name:ident),+;)+) => {
        $($(let $name = $frame.column(stringify!($name))?.$kind()?;)+)+
    };
}
pub(crate) use columns;
