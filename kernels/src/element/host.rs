//! The host's twin of each element type, for inputs and CPU references.

use std::fmt::{self, Debug, Display};

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{Field, Layout};

/// A type that the primitives can work on. Its size must be its layout's.
pub trait Element: Pod + PartialEq + Debug + Send + Sync {
    /// What a kernel knows of the type.
    const LAYOUT: Layout;

    /// Converts as C++ does: integers wrap, floats round, and a pair gets the number twice.
    fn from_i64(value: i64) -> Self;

    /// What [`Sum`](crate::operator::Sum) computes: integers wrap, and pairs add field by field.
    fn plus(self, other: Self) -> Self;

    /// The field of that index as a float; wide integers round.
    fn field_as_f64(self, index: usize) -> f64;

    /// The bytes, zero-extended and with padding cleared. Unlike `==`, these tell 0 from -0.
    fn bits(self) -> u128 {
        let mut bytes = [0; 16];
        bytes[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(&self));
        u128::from_le_bytes(bytes)
    }

    /// The element whose bytes are the low end of `bits`.
    fn from_low_bits(bits: u128) -> Self {
        bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<Self>()])
    }

    /// The words of its [`Item`](super::Item), for passing it to a kernel.
    fn to_words(self) -> [u32; 4] {
        bytemuck::cast(self.bits())
    }
}

macro_rules! scalar_elements {
    ($plus:path: $($ty:ty => $field:ident),*) => {$(
        impl Element for $ty {
            const LAYOUT: Layout = Layout::scalar(Field::$field);

            #[inline]
            fn from_i64(value: i64) -> Self {
                value as Self
            }

            #[inline]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline]
            fn field_as_f64(self, _: usize) -> f64 {
                self as f64
            }
        }
    )*};
}

scalar_elements!(Self::wrapping_add: i8 => Int8, u8 => Int8, i16 => Int16, u16 => Int16, i32 => Int32, u32 => Int32);
scalar_elements!(Self::wrapping_add: i64 => Int64, u64 => Int64, i128 => Int128, u128 => Int128);
scalar_elements!(std::ops::Add::add: f32 => F32, f64 => F64);

impl Element for f16 {
    const LAYOUT: Layout = Layout::scalar(Field::F16);

    #[inline]
    fn from_i64(value: i64) -> Self {
        Self::from_f32(value as f32)
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    #[inline]
    fn field_as_f64(self, _: usize) -> f64 {
        self.to_f32().into()
    }
}

/// rocPRIM's `custom<A,B>`, for two fields of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Pair<A, B>(pub A, pub B);

macro_rules! pair_elements {
    ($(($a:ty, $b:ty)),*) => {$(
        // SAFETY: both fields are `Pod` and of one size, so there is no padding.
        unsafe impl Zeroable for Pair<$a, $b> {}
        unsafe impl Pod for Pair<$a, $b> {}

        impl Element for Pair<$a, $b> {
            const LAYOUT: Layout = Layout::pair(<$a>::LAYOUT.field(0), <$b>::LAYOUT.field(0));

            #[inline]
            fn from_i64(value: i64) -> Self {
                Self(Element::from_i64(value), Element::from_i64(value))
            }

            #[inline]
            fn plus(self, other: Self) -> Self {
                Self(self.0.plus(other.0), self.1.plus(other.1))
            }

            #[inline]
            fn field_as_f64(self, index: usize) -> f64 {
                if index == 0 { self.0.field_as_f64(0) } else { self.1.field_as_f64(0) }
            }
        }
    )*};
}

pair_elements!((i32, i32), (u32, u32), (f32, f32), (i64, f64), (f64, f64));

/// rocPRIM's `custom<i32,f64>`, with its four bytes of padding spelled out.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PaddedPair {
    pub first: i32,
    padding: u32,
    pub second: f64,
}

impl PaddedPair {
    /// A pair with zero padding.
    pub fn new(first: i32, second: f64) -> Self {
        Self { first, padding: 0, second }
    }
}

impl PartialEq for PaddedPair {
    fn eq(&self, other: &Self) -> bool {
        (self.first, self.second) == (other.first, other.second)
    }
}

impl Element for PaddedPair {
    const LAYOUT: Layout = Layout::pair(Field::Int32, Field::F64);

    fn from_i64(value: i64) -> Self {
        Self::new(value as i32, value as f64)
    }

    fn plus(self, other: Self) -> Self {
        Self::new(self.first.plus(other.first), self.second + other.second)
    }

    fn field_as_f64(self, index: usize) -> f64 {
        if index == 0 { self.first.into() } else { self.second }
    }

    fn bits(self) -> u128 {
        bytemuck::cast(Self::new(self.first, self.second))
    }
}

/// A type of rocPRIM's benchmarks, chosen at run time. It displays as in case ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ElementType {
    I8,
    U8,
    I16,
    I32,
    I64,
    I128,
    U128,
    Half,
    F32,
    F64,
    PairI32,
    PairF32,
    PairF64,
    PairI32F64,
    PairI64F64,
}

/// Evaluates an expression with `$T` naming the [`Element`] that an [`ElementType`] stands for.
#[macro_export]
macro_rules! with_element {
    ($element:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@arms $element, $T, $body,
            I8: i8, U8: u8, I16: i16, I32: i32, I64: i64, I128: i128, U128: u128,
            Half: $crate::element::f16, F32: f32, F64: f64,
            PairI32: $crate::element::Pair<i32, i32>,
            PairF32: $crate::element::Pair<f32, f32>,
            PairF64: $crate::element::Pair<f64, f64>,
            PairI32F64: $crate::element::PaddedPair,
            PairI64F64: $crate::element::Pair<i64, f64>)
    };
    (@arms $element:expr, $T:ident, $body:expr, $($variant:ident: $ty:ty),*) => {
        match $element {
            $($crate::element::ElementType::$variant => {
                type $T = $ty;
                $body
            })*
        }
    };
}

impl ElementType {
    /// The types that rocPRIM tunes its device-wide algorithms for.
    pub const TUNED: [Self; 8] =
        [Self::I128, Self::I64, Self::I32, Self::I16, Self::I8, Self::F64, Self::F32, Self::Half];

    /// primbench's spelling.
    pub const fn name(self) -> &'static str {
        match self {
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::I128 => "i128",
            Self::U128 => "u128",
            Self::Half => "half",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::PairI32 => "custom<i32,i32>",
            Self::PairF32 => "custom<f32,f32>",
            Self::PairF64 => "custom<f64,f64>",
            Self::PairI32F64 => "custom<i32,f64>",
            Self::PairI64F64 => "custom<i64,f64>",
        }
    }

    /// What a kernel knows of the type.
    pub const fn layout(self) -> Layout {
        with_element!(self, T => T::LAYOUT)
    }

    /// Its size in bytes.
    pub const fn size(self) -> usize {
        self.layout().size()
    }
}

impl Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::{ElementType::*, *};

    #[test]
    fn layouts_have_the_sizes_of_the_host_s_types_and_of_rocprim_s() {
        let sizes: [(usize, &[ElementType]); 5] = [
            (1, &[I8, U8]),
            (2, &[I16, Half]),
            (4, &[I32, F32]),
            (8, &[I64, F64, PairI32, PairF32]),
            (16, &[I128, U128, PairF64, PairI32F64, PairI64F64]),
        ];
        for (size, elements) in sizes {
            for &element in elements {
                assert_eq!(
                    (element.size(), with_element!(element, T => size_of::<T>())),
                    (size, size),
                    "{element}"
                );
            }
        }
        let padding = [0, 1, 2, 3].map(|word| PaddedPair::LAYOUT.is_padding(word));
        assert_eq!(padding, [false, true, false, false]);
    }
}
