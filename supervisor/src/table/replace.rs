//! A new version of a program takes the old one's place, with its hooks and its maps' entries.
//!
//! A replacement happens whole or not at all. The steps that can fail come first, and change only
//! the new version: it is compiled, given a copy of the maps, and searched for an entry for each
//! hook. Only then do the hooks move, and the old version goes.
//!
//! Packets go on during the compile. They pause from before the copy until the hooks have moved, or one
//! could change a map that has been copied already.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use stillpoint_bpf::MapType;

use super::Supervisor;
use crate::environment::Environment;
use crate::program::LoadedProgram;
use crate::protocol::{
    MapContents, MapShape, ProgramSpec, Replacement, Reply, RequestError, RequestErrorKind,
    Response, refusal,
};

impl<E: Environment> Supervisor<E> {
    pub(super) fn replace(&mut self, spec: &ProgramSpec<'_>, discarded: &[String]) -> Response {
        let at = self.find(spec.name)?;
        self.install(at, self.compile(spec)?, discarded)
    }

    /// Not inlined, so that its frame is not on the stack during the compile.
    #[inline(never)]
    fn install(
        &mut self,
        at: usize,
        mut new: Box<LoadedProgram>,
        discarded: &[String],
    ) -> Response {
        let hook = self.packet_hook();
        let pause = hook.pause();
        let lost_maps = inherit_maps(&mut new, &self.programs[at].executable.maps()?, discarded)?;
        self.hand_over_hooks(at, &new)?;
        let old = mem::replace(&mut self.programs[at], new);
        let (summary, awaited_cpus) = (self.summary(at), pause.awaited);
        self.relink(pause);
        let (old_calls, old_options) = (old.stats().calls, old.options);
        let replacement = Replacement { summary, lost_maps, old_calls, old_options, awaited_cpus };
        Ok(Reply::Replaced(Box::new(replacement)))
    }
}

/// Copies the entries of `maps` into `new`. Gives the maps that it lacks, with their entries' number.
fn inherit_maps(
    new: &mut LoadedProgram,
    maps: &[MapContents],
    discarded: &[String],
) -> Result<Vec<(String, usize)>, RequestError> {
    if let Some(name) = discarded.iter().find(|&name| maps.iter().all(|it| it.name != *name)) {
        return Err(refusal!("there is no map `{name}` to discard"));
    }
    let mut lost = Vec::new();
    for map in maps.iter().filter(|map| !map.bytes.is_empty() && !discarded.contains(&map.name)) {
        let (name, count) = (&map.name, map.entries().count());
        let Ok(shape) = new.executable.map_shape(name) else {
            lost.push((name.clone(), count));
            continue;
        };
        copy_entries(map, new, shape).map_err(|cause| {
            let message = format_args!("the entries of `{name}` ({count}) would be lost: {cause}");
            RequestError::new(RequestErrorKind::WouldLoseEntries(name.clone()), message)
        })?;
    }
    Ok(lost)
}

/// Fills the map of the same name in `new`, which has this `shape`, if the entries of `old` mean the
/// same there and all fit. An array refuses an index past its end by itself.
fn copy_entries(
    old: &MapContents,
    new: &mut LoadedProgram,
    shape: MapShape,
) -> Result<(), RequestError> {
    // One value cannot stand for those of several CPUs: a count would be multiplied, or a setting lost.
    let meaning = |it: MapShape| (family(it.kind), it.key_size, it.value_size, it.copies);
    if meaning(shape) != meaning(old.shape) {
        return Err(refusal!("it was {}, and is {shape}", old.shape));
    }
    if old.entries().count() > shape.max_entries as usize {
        return Err(refusal!("the new map holds only {}", shape.max_entries));
    }
    // The entries come oldest first, so an LRU table keeps its order too.
    for (key, values) in old.entries() {
        new.executable.update(&old.name, key, &values.collect::<Vec<_>>())?;
    }
    // An LRU table that is short of memory evicts, and reports no error.
    let is_whole = family(shape.kind) != MapType::HASH
        || old.entries().all(|(key, _)| new.executable.has_key(&old.name, key));
    if is_whole { Ok(()) } else { Err(refusal!("the new map has no memory for all")) }
}

/// One type that stands for all those in which an entry means the same.
fn family(kind: MapType) -> MapType {
    match kind {
        MapType::PERCPU_ARRAY => MapType::ARRAY,
        MapType::PERCPU_HASH | MapType::LRU_HASH | MapType::LRU_PERCPU_HASH => MapType::HASH,
        _ => kind,
    }
}
