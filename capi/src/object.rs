//! The objects of an instance in a host's hands, and the handles that keep them between calls.

use core::ffi::c_void;
use core::mem::{self, MaybeUninit};

use stillpoint_bpf::described::{Argument, Outcome};
use stillpoint_bpf::{FaultKind, Scope, Trap};

use crate::call::Call;

/// A pointer or a number of the program's. It follows its object if that moves, and is good until
/// its `SpCall` ends. After that, or if it is all zeros, using it is a bad pointer.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Object {
    /// The library's own.
    pub opaque: [MaybeUninit<u64>; 4],
}

/// Keeps an object alive from one call to the next, until it is released or its instance is freed.
/// It may be moved, and only one copy is to be used. All zeros is no handle.
#[derive(Debug)]
#[repr(C)]
pub struct Handle {
    /// The library's own.
    pub opaque: [MaybeUninit<u64>; 2],
}

impl Object {
    fn made_by(
        call: &mut Call,
        make: impl FnOnce(&mut Scope<'_>) -> Result<stillpoint_bpf::Object, Trap>,
    ) -> Object {
        // SAFETY: any bytes are valid here.
        let wrap = |object| unsafe { mem::transmute::<stillpoint_bpf::Object, Object>(object) };
        call.attempt(make).map_or(Object { opaque: [MaybeUninit::new(0); 4] }, wrap)
    }

    /// # Safety
    /// It came from the library, or is all zeros.
    unsafe fn at(self, offset: u64) -> stillpoint_bpf::Object {
        // SAFETY: the caller's promise. Zeros are a number that belongs to no call.
        unsafe { mem::transmute::<Object, stillpoint_bpf::Object>(self) }.skip(offset)
    }
}

impl Handle {
    /// cbindgen:ignore
    const NONE: Handle = Handle { opaque: [MaybeUninit::new(0); 2] };

    /// # Safety
    /// It came from the library, or is all zeros.
    unsafe fn unwrap(&self) -> stillpoint_bpf::Handle {
        // SAFETY: the caller's promise. Zeros are a handle that belongs to no instance.
        unsafe { mem::transmute(self.opaque) }
    }
}

/// `arguments[argument]` of a helper that takes it as an object.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_object(call: &mut Call, argument: usize) -> Object {
    let object = match call.arguments().get(argument) {
        Some(&Argument::Object(object)) => Some(object),
        _ => None,
    };
    Object::made_by(call, |_| object.ok_or(FaultKind::BadPointer.into()))
}

/// Makes `object` the result of a helper that returns one, in place of what its function returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_call_return(call: &mut Call, object: Object) {
    // SAFETY: the object is as the header says.
    call.reply(|reply| reply.choose(Outcome::Object(unsafe { object.at(0) })));
}

/// A new heap object of `count` zeroed elements of `size` bytes. This may move every object, and so ends the
/// addresses that the helper has got.
#[unsafe(no_mangle)]
pub extern "C" fn sp_object_new(call: &mut Call, size: u64, count: u64) -> Object {
    Object::made_by(call, |scope| scope.allocate(size, count))
}

/// A value that is no pointer, such as null.
#[unsafe(no_mangle)]
pub extern "C" fn sp_object_number(call: &mut Call, bits: u64) -> Object {
    Object::made_by(call, |scope| Ok(scope.number(bits)))
}

/// What the program sees: a virtual address, or a number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_object_bits(object: Object) -> u64 {
    // SAFETY: the object is as the header says.
    unsafe { object.at(0) }.bits()
}

/// The `len` bytes at `offset` after `object`, until the call ends or allocates.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_object_read(
    call: &mut Call,
    object: Object,
    offset: u64,
    len: u64,
) -> *const c_void {
    // SAFETY: the object is as the header says.
    call.read(Ok(unsafe { object.at(offset) }.into()), len)
}

/// As `sp_object_read`, for bytes that the host writes. Pointers wholly in them become numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_object_write(
    call: &mut Call,
    object: Object,
    offset: u64,
    len: u64,
) -> *mut c_void {
    // SAFETY: the object is as the header says.
    call.write(Ok(unsafe { object.at(offset) }.into()), len)
}

/// The pointer or number in the 8 bytes at `offset` after `object`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_object_load(call: &mut Call, object: Object, offset: u64) -> Object {
    // SAFETY: the object is as the header says.
    Object::made_by(call, |scope| scope.load(unsafe { object.at(offset) }))
}

/// Stores a pointer or a number in the 8 bytes at `offset` after `object`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_object_store(
    call: &mut Call,
    object: Object,
    offset: u64,
    value: Object,
) {
    // SAFETY: the objects are as the header says.
    call.attempt(|scope| unsafe { scope.store(object.at(offset), value.at(0)) });
}

/// Keeps `object` for later calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_handle_new(call: &mut Call, object: Object) -> Handle {
    // SAFETY: the object is as the header says, and any bytes are valid in a `Handle`.
    unsafe {
        let handle = call.attempt(|scope| scope.hold(object.at(0)));
        handle.map_or(Handle::NONE, |it| mem::transmute::<stillpoint_bpf::Handle, Handle>(it))
    }
}

/// The object that `handle` keeps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_handle_get(call: &mut Call, handle: &Handle) -> Object {
    // SAFETY: the handle is as the header says.
    Object::made_by(call, |scope| scope.get(&unsafe { handle.unwrap() }))
}

/// Lets go of an object, and sets `*handle` to zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_handle_release(call: &mut Call, handle: &mut Handle) {
    // SAFETY: the handle is as the header says, and is not used again.
    if call.attempt(|scope| scope.release(unsafe { handle.unwrap() })).is_some() {
        *handle = Handle::NONE;
    }
}
