//! Generates terrain around the players, nearest first, without filling the `cpu` pool.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tickpool::{Priority, TaskGroup, TaskOptions, TickContext, task};

use crate::movement::{Cell, get_distance};
use crate::world::World;

const CELLS_PER_CHUNK: i32 = 16;
const SAMPLES_PER_CHUNK: i32 = 96;
const VIEW_DISTANCE: i32 = 2;
/// The queue stays this short, so that the order follows the players as they move.
const MAX_PENDING_COUNT: usize = 8;

/// The heights of each chunk, or `None` while it is being generated.
#[derive(Default)]
pub struct Terrain(HashMap<Cell, Option<Vec<f32>>>);

pub async fn stream_chunks(context: TickContext<World>) -> ! {
    let group = TaskGroup::with_max_running(2);
    let mut interval = context.interval(Duration::from_millis(100));
    loop {
        interval.tick().await;
        context.with_state(|world| {
            for chunk in find_missing_chunks(world, MAX_PENDING_COUNT - group.pending_count()) {
                let generate = task(move || generate_heights(chunk)).named("chunk");
                let generate = generate.on_completed(move |world: &mut World, heights| {
                    if let Ok(heights) = heights {
                        world.terrain.0.insert(chunk, Some(heights));
                    } else {
                        world.terrain.0.remove(&chunk);
                    }
                });
                let options = TaskOptions::new().group(&group).priority(Priority::Low);
                if world.cpu.add_task_with(generate, options).is_ok() {
                    world.terrain.0.insert(chunk, None);
                }
            }
        });
    }
}

/// Up to `max_count` chunks in view that have not been requested, nearest to a player first.
fn find_missing_chunks(world: &World, max_count: usize) -> Vec<Cell> {
    let positions = world.characters.values().map(|character| character.position);
    let occupied: HashSet<_> =
        positions.map(|(x, y)| (x / CELLS_PER_CHUNK, y / CELLS_PER_CHUNK)).collect();
    let range = -VIEW_DISTANCE..=VIEW_DISTANCE;
    let mut offsets: Vec<_> =
        range.clone().flat_map(|x| range.clone().map(move |y| (x, y))).collect();
    offsets.sort_by_key(|&offset| get_distance(offset, (0, 0)));
    let in_view = offsets
        .into_iter()
        .flat_map(|(dx, dy)| occupied.iter().map(move |(x, y)| (x + dx, y + dy)));
    let mut seen = HashSet::new();
    in_view
        .filter(|&chunk| !world.terrain.0.contains_key(&chunk) && seen.insert(chunk))
        .take(max_count)
        .collect()
}

fn generate_heights((chunk_x, chunk_y): Cell) -> Vec<f32> {
    let get_height = |index| {
        let x = (chunk_x * SAMPLES_PER_CHUNK + index % SAMPLES_PER_CHUNK) as f32;
        let y = (chunk_y * SAMPLES_PER_CHUNK + index / SAMPLES_PER_CHUNK) as f32;
        let wavelengths = (0..16).map(|octave| 1.5_f32.powi(octave));
        wavelengths.map(|length| (x / length).sin() * (y / length).cos() * length).sum()
    };
    (0..SAMPLES_PER_CHUNK * SAMPLES_PER_CHUNK).map(get_height).collect()
}
