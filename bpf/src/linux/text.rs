//! The helpers that read numbers from text, and that format with an array of arguments.

use super::Platform;
use super::errno::{Errno, Outcome};
use super::printk::Message;
use crate::host::{Bytes, BytesMut, Call, DirectCall, Fixed, Helpers, Object, Ptr, Scope};
use crate::model::{Error, STEP, Trap, linux_helper};

/// The most characters that a number is read from, with its `0x`.
const NUMBER_BYTES: usize = 63;
const MAX_ARGUMENTS: usize = 12;

pub(super) fn add<'a, C: Platform + 'a>(helpers: &mut Helpers<'a, C>) -> Result<(), Error> {
    helpers.add_direct(linux_helper!(strtol), to_number::<C, true>)?;
    helpers.add_direct(linux_helper!(strtoul), to_number::<C, false>)?;
    helpers.add(linux_helper!(snprintf), format_into::<C>)?;
    helpers.add(linux_helper!(trace_vprintk), print::<C>)?;
    helpers.add(linux_helper!(strncmp), compare::<C>)
}

/// Linux's `isspace`, which takes bytes for Latin-1.
fn is_space(byte: &u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | b' ' | 0xa0)
}

/// The number at the start of `text`, and how many bytes it has. A `base` of 0 is chosen as in C.
fn magnitude(text: &[u8], base: u32) -> Result<(u64, usize), Errno> {
    let (base, prefix) = match (base, text) {
        (0, [b'0', b'x' | b'X', digit, ..]) if digit.is_ascii_hexdigit() => (16, 2),
        (16, [b'0', b'x' | b'X', ..]) => (16, 2),
        (0, [b'0', ..]) => (8, 0),
        (0, _) => (10, 0),
        _ => (base, 0),
    };
    let digits = || text[prefix..].iter().map_while(|&byte| char::from(byte).to_digit(base));
    let append =
        |number: u64, digit: u32| number.checked_mul(base.into())?.checked_add(digit.into());
    let (number, len) = (digits().try_fold(0, append).ok_or(Errno::ERANGE)?, digits().count());
    Errno::EINVAL.unless(len != 0).map(|()| (number, prefix + len))
}

/// `bpf_strtol` and `bpf_strtoul`.
fn to_number<C, const IS_SIGNED: bool>(
    call: &mut DirectCall<C>,
    text: Bytes,
    _: u64,
    base: u64,
    result: BytesMut<Fixed<8>>,
) -> Outcome<usize> {
    result.fill(0);
    Errno::EINVAL.unless(matches!(base, 0 | 8 | 10 | 16))?;
    let mut spaces = 0;
    for _ in text.iter().take_while(is_space) {
        spaces += 1;
        if spaces % STEP == 0 {
            call.poll()?;
        }
    }
    let mut rest = text.part(spaces as u64, (text.len() - spaces) as u64)?.iter().peekable();
    let is_negative = rest.next_if_eq(&b'-').is_some();
    let digits: heapless::Vec<u8, NUMBER_BYTES> = rest.take(NUMBER_BYTES).collect();
    let (magnitude, len) = magnitude(&digits, base as u32)?;
    let number = match (IS_SIGNED, is_negative) {
        (true, true) => 0i64.checked_sub_unsigned(magnitude).ok_or(Errno::ERANGE)? as u64,
        (true, false) => i64::try_from(magnitude).map_err(|_| Errno::ERANGE)? as u64,
        (false, true) => return Err(Errno::EINVAL.into()),
        (false, false) => magnitude,
    };
    result.write(&number.to_le_bytes());
    Ok(spaces + usize::from(is_negative) + len)
}

/// The arguments in the `len` bytes at `array`. Each may point at a string, and so needs its owner.
fn arguments(
    scope: &mut Scope,
    array: Object,
    len: u32,
) -> Outcome<heapless::Vec<Ptr, MAX_ARGUMENTS>> {
    Errno::EINVAL.unless(len.is_multiple_of(8) && len as usize <= 8 * MAX_ARGUMENTS)?;
    Errno::EINVAL.unless(len == 0 || array.bits() != 0)?;
    let offsets = (0..len.into()).step_by(8);
    Ok(offsets
        .map(|offset| scope.load(array.skip(offset)).map(Ptr::from))
        .collect::<Result<_, Trap>>()?)
}

/// `bpf_trace_vprintk`.
fn print<C: Platform>(
    call: &mut Call<C>,
    format: Ptr,
    len: u32,
    array: Object,
    array_len: u32,
) -> Outcome<usize> {
    call.scope.bytes(format, len.into())?;
    let (arguments, mut message) =
        (arguments(&mut call.scope, array, array_len)?, Message::default());
    message.format(&mut call.scope, format, len, &arguments)?;
    call.context.print(message.text());
    Ok(message.full_len)
}

/// `bpf_snprintf`. A text that is longer than a message is made again for each further piece.
fn format_into<C>(
    call: &mut Call<C>,
    to: Ptr,
    room: u32,
    format: Ptr,
    array: Object,
    array_len: u32,
) -> Outcome<usize> {
    let scope = &mut call.scope;
    scope.bytes(to, room.into())?;
    let (len, arguments) = (scope.c_string(format)?.len() + 1, arguments(scope, array, array_len)?);
    // A format that has no end is cut short, and so is invalid.
    let len = if scope.bytes(format, len as u64).is_ok() { len } else { len - 1 };
    let (mut done, most) = (0, room.saturating_sub(1) as usize);
    loop {
        let mut message = Message::part(room as usize, done);
        message.format(scope, format, len as u32, &arguments)?;
        let piece = &message.bytes()[..message.bytes().len().min(most - done)];
        scope.bytes_mut(to.skip(done as u64), piece.len() as u64)?.copy_from_slice(piece);
        done += piece.len();
        if done >= most.min(message.full_len) {
            scope.bytes_mut(to.skip(done as u64), room.min(1).into())?.fill(0);
            return Ok(message.full_len + 1);
        }
        scope.poll()?;
    }
}

/// `bpf_strncmp`, which gives -1, 0 or 1.
fn compare<C>(call: &mut Call<C>, left: Ptr, len: u32, right: Ptr) -> Result<i64, Trap> {
    call.scope.bytes(left, len.into())?;
    for at in 0..len.into() {
        call.scope.poll()?;
        let byte = call.scope.bytes(left.skip(at), 1)?[0];
        let order = byte.cmp(&call.scope.bytes(right.skip(at), 1)?[0]);
        if order.is_ne() || byte == 0 {
            return Ok(order as i64);
        }
    }
    Ok(0)
}
