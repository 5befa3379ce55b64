//! A new version of a program takes the old one's place, with its hooks and its maps' entries.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::program::Loaded;
use super::{Engine, Platform};
use crate::protocol::{Failure, MapContents, MapShape, Options, Replaced, Reply, Response, Source};

impl<P: Platform> Engine<P> {
    /// Changes nothing unless the successor can take over every hook, and every entry of each map
    /// that it declares too, apart from the `discarded` ones.
    pub(super) fn replace(
        &mut self,
        name: &str,
        source: Source<'_>,
        options: &Options,
        discarded: &[String],
    ) -> Response {
        let at = self.find(name)?;
        let mut successor = Loaded::new(self.platform, name, source, options, self.permit)?;
        let mut changes = successor.inherit_maps(&mut self.programs[at], discarded)?;
        self.hand_over_hooks(at, &successor)?;
        changes.extend(successor.other_changes(&self.programs[at]));
        self.programs[at] = successor;
        Ok(Reply::Replaced(Replaced { summary: self.summary(at), changes }))
    }
}

impl Loaded {
    /// Copies the entries of the maps that both programs have, and says what becomes of the others.
    #[inline(never)]
    fn inherit_maps(
        &mut self,
        predecessor: &mut Loaded,
        discarded: &[String],
    ) -> Result<Vec<String>, Failure> {
        let maps = predecessor.program.maps()?;
        if let Some(name) = discarded.iter().find(|&name| maps.iter().all(|it| it.name != *name)) {
            return Err(Failure::Refused(format!("there is no map `{name}` to discard")));
        }
        let mut changes = Vec::new();
        for map in maps.iter().filter(|map| !map.bytes.is_empty()) {
            let (name, count) = (&map.name, map.entries().count());
            match self.program.map_shape(name) {
                _ if discarded.contains(name) => {}
                None => changes.push(format!(
                    "the new version has no map `{name}`, so its entries ({count}) are gone"
                )),
                Some(shape) => {
                    let copied = admits(shape, map).and_then(|()| self.copy(map));
                    copied.map_err(|cause| {
                        Failure::Refused(format!(
                            "the entries of `{name}` ({count}) would be lost: {cause}. \
                             `--discard {name}` lets them go"
                        ))
                    })?;
                }
            }
        }
        Ok(changes)
    }

    /// The entries come oldest first, so an LRU table keeps its order too.
    fn copy(&mut self, map: &MapContents) -> Result<(), Failure> {
        for (key, value) in map.entries() {
            self.program.update(&map.name, key, Some(value))?;
        }
        // An LRU table that is short of memory evicts, and reports no error.
        let is_whole = map.entries().all(|(key, _)| self.program.has_key(&map.name, key));
        if is_whole { Ok(()) } else { Err(Failure::refused("the new map has no memory for all")) }
    }

    /// What else does not carry over from `old`, and might be missed.
    fn other_changes(&self, old: &Loaded) -> Vec<String> {
        let mut changes = Vec::new();
        if old.has_run() {
            changes.push("the globals, the heap and the figures start afresh".into());
        }
        let (before, after) = (old.options.settings(), self.options.settings());
        for ((option, before), (_, after)) in before.into_iter().zip(after) {
            if before != after {
                changes.push(format!("{option} changes from {before} to {after}"));
            }
        }
        changes
    }
}

/// Whether the entries of `old` mean the same in a map of the shape `new`, and are few enough. An
/// array refuses an index past its end by itself.
fn admits(new: MapShape, old: &MapContents) -> Result<(), Failure> {
    let meaning = |shape: MapShape| (shape.is_array(), shape.key_size, shape.value_size);
    if meaning(new) != meaning(old.shape) {
        return Err(Failure::Refused(format!("it was {}, and is {new}", old.shape)));
    }
    if old.entries().count() > new.max_entries as usize {
        return Err(Failure::Refused(format!("the new map holds only {}", new.max_entries)));
    }
    Ok(())
}

impl Options {
    /// Each of the command's options, with its value.
    fn settings(&self) -> Vec<(&'static str, String)> {
        let switch = |is_on| String::from(if is_on { "on" } else { "off" });
        let stress = self.gc_stress.map_or(switch(false), |interval| format!("{interval}"));
        let limit = |bytes: Option<_>| bytes.map_or("the default".into(), |it| format!("{it}"));
        Vec::from([
            ("--tier", self.tier.name().into()),
            ("--unchecked", switch(!self.checked)),
            ("--trusted", switch(self.trusted)),
            ("--harden", switch(self.hardened)),
            ("--heap", format!("{}", self.heap)),
            ("--gc-stress", stress),
            ("--max-compile", limit(self.limits.compile)),
            ("--max-globals", limit(self.limits.globals)),
            ("--max-maps", limit(self.limits.maps)),
            ("--max-loans", limit(self.limits.loans)),
        ])
    }
}
