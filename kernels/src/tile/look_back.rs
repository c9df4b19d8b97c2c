//! The carry into a tile, from what earlier blocks have published.
//!
//! Tiles form groups of one plane width. Every tile publishes its own carry. The last of a group
//! also publishes the group's: first a *partial* one, of the group alone, then a *complete* one, of
//! everything up to its end. So one warp sees, in a single trip to memory, both the earlier tiles
//! of its group and a plane's width of earlier groups.
//!
//! A group's tiles are always combined in the same tree, and groups strictly from left to right.
//! Each published word therefore has one possible value, and any block may publish it in place of
//! one that has stalled.

use cubecl::prelude::*;

use super::{
    Carry, Cursor, Shape,
    cursor::RESOLVED,
    states::{COMPLETE, PARTIAL, decode, encode, fetch, publish, slot_of_group, tag},
};
use crate::{operator::Operator, warp};

/// Publishes `own`, the carry of the cursor's tile, and sets `before` to the carry into it. Answers
/// [`RESOLVED`], or an earlier tile that must be done first. The block's first warp calls this.
#[cube]
pub(super) fn look_back<O: Operator, N: Size>(
    states: &mut Array<Atomic<u64>>,
    cursor: &Cursor,
    lane: u32,
    own: Carry<N>,
    before: &mut Carry<N>,
    #[comptime] shape: Shape,
) -> u32 {
    let layout = comptime!(shape.layout);
    let width = comptime!(shape.plane);
    let last = comptime!(width - 1);
    let group = cursor.tile / width;
    let rank = cursor.tile % width;
    if lane == 0 {
        publish(states, cursor, cursor.tile, PARTIAL, own, shape);
    }

    // Each lane watches one tile of this group and one earlier group. Lanes from this tile's on
    // stand for it, and groups before the first count as complete.
    let nothing = Carry::<N> { heads: 0u32, value: Vector::new(0u32) };
    let tile_slot = group * width + lane;
    let group_slot = slot_of_group(cursor, group + lane - width, shape);
    let mut tile_words = encode(PARTIAL, own, shape);
    let mut group_words = encode(COMPLETE, nothing, shape);
    let mut watch_tile = lane < rank;
    let mut watch_group = group + lane >= width;

    let mut tiles = nothing;
    let mut tiles_known = false;
    let mut groups_known = false;
    // Twice the lane of the nearest group that is missing or final, plus 1 if it is final.
    let mut nearest = comptime!(2 * last + 1).runtime();
    let mut polls = 0u32;
    loop {
        if watch_tile {
            fetch(states, cursor, tile_slot, &mut tile_words, shape);
        }
        // All waiting blocks poll the same few groups, so none does before it must.
        if watch_group && (polls == 0 || tiles_known) {
            fetch(states, cursor, group_slot, &mut group_words, shape);
        }

        if !tiles_known {
            let tile_tag = tag(&tile_words, shape);
            let past_head = lanes_hidden_by_a_head(tile_tag > PARTIAL && lane < rank, lane, shape);
            watch_tile = tile_tag == 0 && lane >= past_head;
            if !plane_any(watch_tile) {
                tiles_known = true;
                tiles.set(decode::<N>(&tile_words, shape).warp_scan::<O>(lane, width, layout));
                groups_known |= plane_any(past_head > 0);
                if rank == last && lane == last {
                    publish(
                        states,
                        cursor,
                        slot_of_group(cursor, group, shape),
                        PARTIAL,
                        tiles,
                        shape,
                    );
                }
            }
        }

        if !groups_known {
            let group_tag = tag(&group_words, shape);
            let is_final =
                group_tag >= comptime!(if shape.counts_heads { COMPLETE } else { PARTIAL + 1 });
            let place = 2 * lane + u32::cast_from(is_final);
            nearest = warp::largest(select(is_final || group_tag == 0, place, 0u32), width);
            // All lanes agree, but only a vote tells the compiler, which then keeps no lane masks.
            groups_known = plane_any(nearest & 1 == 1);
            watch_group = !groups_known && !is_final && (group_tag == 0 || nearest == 0);
        }
        if (tiles_known && groups_known) || polls >= cursor.patience {
            break;
        }
        polls += 1;
    }

    let mut missing = RESOLVED.runtime();
    if !tiles_known {
        missing = warp::largest(select(watch_tile, tile_slot, 0u32), width);
    } else if !groups_known {
        missing = (group + nearest / 2 - width) * width + last;
    } else {
        let seen = decode::<N>(&group_words, shape);
        let mut groups = seen.shuffle(nearest / 2, layout);
        for source in nearest / 2 + 1..width {
            groups.set(groups.then::<O>(seen.shuffle(source, layout), layout));
        }
        let through_lane = groups.then::<O>(tiles, layout);
        if rank == last && lane == last {
            publish(
                states,
                cursor,
                slot_of_group(cursor, group, shape),
                COMPLETE,
                through_lane,
                shape,
            );
        }
        before.set(Carry::<N>::select(
            rank == 0,
            groups,
            through_lane.shuffle((rank + last) % width, layout),
        ));
    }
    missing
}

/// How many of the first lanes need no more watching, because the last of them has a head.
#[cube]
fn lanes_hidden_by_a_head(has_head: bool, lane: u32, #[comptime] shape: Shape) -> u32 {
    if comptime!(shape.counts_heads) {
        0u32.runtime()
    } else if plane_any(has_head) {
        warp::largest(select(has_head, lane + 1, 0u32), comptime!(shape.plane))
    } else {
        0u32.runtime()
    }
}
