//! What the primitives combine and compare items with.

use cubecl::prelude::*;

use crate::element::{Field, Item, Layout, f16, long, set_long, set_word, word};

/// An associative operation. It need not commute and needs no identity. It may be called on
/// arbitrary bits whose result is then dropped, so it must not index memory with its operands.
#[cube]
pub trait Operator: Send + Sync + 'static {
    /// Combines an item with the one that comes after it.
    fn combine<N: Size>(
        earlier: Vector<u32, N>,
        later: Vector<u32, N>,
        #[comptime] layout: Layout,
    ) -> Vector<u32, N>;
}

/// A test of two items.
#[cube]
pub trait Predicate: Send + Sync + 'static {
    /// Whether the test holds.
    fn test<N: Size>(
        left: Vector<u32, N>,
        right: Vector<u32, N>,
        #[comptime] layout: Layout,
    ) -> bool;
}

/// Addition, field by field. Integers wrap.
pub struct Sum;

/// Equality of every field. NaN equals nothing, and 0 equals -0.
pub struct Equal;

/// The negation of [`Equal`].
pub struct NotEqual;

/// Two halves in one word.
type Half2 = Vector<f16, Const<2>>;

#[cube]
impl Operator for Sum {
    fn combine<N: Size>(
        earlier: Vector<u32, N>,
        later: Vector<u32, N>,
        #[comptime] layout: Layout,
    ) -> Vector<u32, N> {
        let mut sum = earlier;
        #[unroll]
        for index in 0..comptime!(layout.field_count()) {
            add_field(
                &mut sum,
                earlier,
                later,
                comptime!(layout.field(index)),
                comptime!(layout.field_word(index)),
            );
        }
        sum
    }
}

#[cube]
fn add_field<N: Size>(
    sum: &mut Vector<u32, N>,
    a: Item<N>,
    b: Item<N>,
    #[comptime] field: Field,
    #[comptime] at: usize,
) {
    if comptime!(field == Field::F16) {
        // Adding the unspecified upper halves too is free, and extracting the lower ones is not.
        set_word(
            sum,
            at,
            u32::reinterpret(Half2::reinterpret(word(a, at)) + Half2::reinterpret(word(b, at))),
        );
    } else if comptime!(field == Field::F32) {
        set_word(
            sum,
            at,
            u32::reinterpret(f32::reinterpret(word(a, at)) + f32::reinterpret(word(b, at))),
        );
    } else if comptime!(field == Field::F64) {
        set_long(
            sum,
            at,
            u64::reinterpret(f64::reinterpret(long(a, at)) + f64::reinterpret(long(b, at))),
        );
    } else if comptime!(field == Field::Int64) {
        set_long(sum, at, long(a, at) + long(b, at));
    } else if comptime!(field == Field::Int128) {
        let low = long(a, 0usize) + long(b, 0usize);
        let carry = u64::cast_from(low < long(a, 0usize));
        set_long(sum, 0usize, low);
        set_long(sum, 2usize, long(a, 2usize) + long(b, 2usize) + carry);
    } else {
        set_word(sum, at, word(a, at) + word(b, at));
    }
}

#[cube]
impl Predicate for Equal {
    fn test<N: Size>(
        left: Vector<u32, N>,
        right: Vector<u32, N>,
        #[comptime] layout: Layout,
    ) -> bool {
        let first = field_equal(left, right, 0usize, layout);
        if comptime!(layout.field_count() == 1) {
            first
        } else {
            first && field_equal(left, right, 1usize, layout)
        }
    }
}

#[cube]
impl Predicate for NotEqual {
    fn test<N: Size>(
        left: Vector<u32, N>,
        right: Vector<u32, N>,
        #[comptime] layout: Layout,
    ) -> bool {
        !Equal::test::<N>(left, right, layout)
    }
}

#[cube]
fn field_equal<N: Size>(
    a: Item<N>,
    b: Item<N>,
    #[comptime] index: usize,
    #[comptime] layout: Layout,
) -> bool {
    let field = comptime!(layout.field(index));
    let at = comptime!(layout.field_word(index));
    if comptime!(field == Field::F16) {
        f16::reinterpret(u16::cast_from(word(a, at)))
            == f16::reinterpret(u16::cast_from(word(b, at)))
    } else if comptime!(field == Field::F32) {
        f32::reinterpret(word(a, at)) == f32::reinterpret(word(b, at))
    } else if comptime!(field == Field::F64) {
        f64::reinterpret(long(a, at)) == f64::reinterpret(long(b, at))
    } else if comptime!(field == Field::Int64) {
        long(a, at) == long(b, at)
    } else if comptime!(field == Field::Int128) {
        long(a, 0usize) == long(b, 0usize) && long(a, 2usize) == long(b, 2usize)
    } else {
        (word(a, at) ^ word(b, at)) & comptime!(layout.mask()) == 0
    }
}
