//! Paths, which the `cpu` pool finds, and moves, which a `CheckQueue` validates within the tick.

use std::iter;

use pathfinding::prelude::astar;
use tickpool::{CheckQueue, TaskOptions, task};

use crate::world::{Character, World};

pub type Cell = (i32, i32);

const SIDE_LENGTH: i32 = 160;

pub struct Map {
    is_wall: Vec<bool>,
}

impl Map {
    pub fn generate() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        Self { is_wall: (0..SIDE_LENGTH * SIDE_LENGTH).map(|_| random.u8(..4) == 0).collect() }
    }

    fn is_open(&self, (x, y): Cell) -> bool {
        let range = 0..SIDE_LENGTH;
        range.contains(&x) && range.contains(&y) && !self.is_wall[(y * SIDE_LENGTH + x) as usize]
    }

    pub fn pick_open_cell(&self) -> Cell {
        let mut cells =
            iter::repeat_with(|| (fastrand::i32(0..SIDE_LENGTH), fastrand::i32(0..SIDE_LENGTH)));
        cells.find(|&cell| self.is_open(cell)).expect("the iterator is endless")
    }

    /// The steps to `goal`, the last step first. It is empty if there is no path.
    fn find_path(&self, start: Cell, goal: Cell) -> Vec<Cell> {
        let get_neighbours = |&(x, y): &Cell| {
            let adjacent = [(x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)];
            adjacent.into_iter().filter(|&cell| self.is_open(cell)).map(|cell| (cell, 1))
        };
        let found =
            astar(&start, get_neighbours, |&cell| get_distance(cell, goal), |&cell| cell == goal);
        found.map_or_default(|(cells, _)| cells.into_iter().skip(1).rev().collect())
    }
}

pub fn get_distance(a: Cell, b: Cell) -> u32 {
    a.0.abs_diff(b.0) + a.1.abs_diff(b.1)
}

struct Move<'w> {
    character: &'w mut Character,
    target: Cell,
    is_legal: bool,
}

pub fn move_characters(world: &mut World, checks: &CheckQueue) {
    request_paths(world);
    let mut moves = Vec::new();
    for (player, character) in &mut world.characters {
        if let Some(path) = &character.path
            && let Some(&step) = path.last()
        {
            let is_cheating = player % 100 == 13 && fastrand::u8(..20) == 0;
            let target = if is_cheating { world.map.pick_open_cell() } else { step };
            moves.push(Move { character, target, is_legal: false });
        }
    }
    checks.for_each(&mut moves, |Move { character, target, is_legal }| {
        *is_legal = get_distance(character.position, *target) == 1 && world.map.is_open(*target);
    });
    for Move { character, target, is_legal } in moves {
        if is_legal {
            character.position = target;
            if let Some(path) = &mut character.path {
                path.pop();
            }
            world.counters.move_count += 1;
        } else {
            world.counters.illegal_move_count += 1;
        }
    }
}

fn request_paths(world: &mut World) {
    let mut batch = world.cpu.batch();
    for (&player, character) in &mut world.characters {
        if character.path.as_ref().is_some_and(Vec::is_empty) {
            let map = world.map.clone();
            let start = character.position;
            let session = world.sessions[&player].clone();
            let options = TaskOptions::new().cancel_on(&session);
            let search = task(move || map.find_path(start, map.pick_open_cell())).named("path");
            let search = search.on_completed(move |world: &mut World, path| {
                // The player may have logged in again since, with another session.
                if !session.is_cancelled()
                    && let Some(character) = world.characters.get_mut(&player)
                {
                    character.path = Some(path.unwrap_or_default());
                }
            });
            if batch.add_task_with(search, options).is_ok() {
                character.path = None;
            }
        }
    }
}
