//! The primitive and the benchmark's work on the CPU.

use super::Shape;
use crate::element::Element;

/// The flag before each item and after the last: item `i` has the head `i` and the tail `i + 1`.
pub fn flags<T: Copy>(
    items: &[T],
    predecessor: Option<T>,
    successor: Option<T>,
    flag: impl Fn(T, T, usize) -> bool,
) -> Vec<bool> {
    let count = items.len();
    let mut flags = Vec::with_capacity(count + 1);
    flags.push(predecessor.is_none_or(|before| flag(before, items[0], 0)));
    flags.extend((1..count).map(|index| flag(items[index - 1], items[index], index)));
    flags.push(successor.is_none_or(|after| flag(items[count - 1], after, count)));
    flags
}

/// What `trials` rounds make of a tile, both in memory order.
pub fn trials<T: Element>(mut tile: Vec<T>, shape: Shape, trials: u32) -> Vec<T> {
    // The kernel loads striped and flags blocked, so neighbours in memory are not compared.
    let (block, per_thread) = (shape.block as usize, shape.items_per_thread as usize);
    let place = |index: usize| index / per_thread + index % per_thread * block;
    let mut items: Vec<T> = (0..tile.len()).map(|index| tile[place(index)]).collect();

    let [predecessor, successor] =
        shape.subalgo.neighbours().map(|value| shape.with_tile.then(|| T::from_i64(value)));
    let addends = [T::from_i64(0), T::from_i64(1)];
    for _ in 0..trials {
        let flags = flags(&items, predecessor, successor, |left, right, _| left == right);
        for (index, item) in items.iter_mut().enumerate() {
            if shape.subalgo.has_heads() {
                *item = item.plus(addends[usize::from(flags[index])]);
            }
            if shape.subalgo.has_tails() {
                *item = item.plus(addends[usize::from(flags[index + 1])]);
            }
        }
    }
    items.into_iter().enumerate().for_each(|(index, item)| tile[place(index)] = item);
    tile
}
