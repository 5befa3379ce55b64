//! Empties a program's ring buffers and perf event arrays after each call.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use super::{EbpfInstance, EbpfProgram};
use crate::environment::Environment;
use crate::protocol::ProgramSpec;

/// The reader of one instance's records.
pub struct EventReader {
    program: String,
    maps: Vec<RecordMap>,
    shows: bool,
}

struct RecordMap {
    /// Its position among the program's maps.
    index: usize,
    name: String,
    has_lost_one: bool,
}

impl EventReader {
    #[inline(never)]
    pub fn new<E: Environment>(spec: &ProgramSpec<'_>, program: &EbpfProgram<E>) -> Self {
        let maps = program.maps().enumerate().filter(|(_, (_, map))| map.kind.has_records());
        let maps = maps.map(|(index, (name, _))| RecordMap {
            index,
            name: name.into(),
            has_lost_one: false,
        });
        EventReader {
            program: spec.name.into(),
            maps: maps.collect(),
            shows: spec.options.shows_events,
        }
    }

    /// Takes the records of the call that has just ended.
    #[inline]
    pub fn read<E: Environment>(&mut self, instance: &mut EbpfInstance<E>) {
        if self.shows && !self.maps.is_empty() || instance.context().state.has_submitted {
            self.read_all(instance);
        }
    }

    fn read_all<E: Environment>(&mut self, instance: &mut EbpfInstance<E>) {
        let context = instance.context_mut();
        let (environment, submissions) =
            (context.environment, mem::take(&mut context.state.submissions));
        context.state.has_submitted = false;
        let mut take = |RecordMap { name, .. }: &RecordMap| {
            let show = |record: &[u8]| {
                if self.shows {
                    environment.event(&self.program, name, record);
                }
            };
            instance.map(name).is_some_and(|mut map| map.take_record(show).is_ok())
        };
        for index in submissions {
            self.maps.iter().find(|map| map.index == index).map(&mut take);
        }
        // What was not noted has lost only its order among the other maps' records.
        self.maps.iter().for_each(|map| while take(map) {});

        for map in self.maps.iter_mut().filter(|map| self.shows && !map.has_lost_one) {
            map.has_lost_one = instance.map(&map.name).is_some_and(|it| it.lost_records() > 0);
            if map.has_lost_one {
                let warning =
                    format!("map `{}` had no room for all the records of a call", map.name);
                environment.report(&self.program, &warning);
            }
        }
    }
}
