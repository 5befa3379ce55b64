//! Checks whose failure the program survives.
//!
//! Such a check is a branch to a cold block, and no instruction of its own. So the values that the
//! failure needs are ordinary operands, and every pass keeps them right.

use stillpoint_mem::Fallible;

use super::{Block, Builder, CallOptions, Callee, Value};

/// Side exits.
impl Builder<'_, '_> {
    /// Goes on in a new block if the integer `cond` is not zero. Otherwise it goes to the cold block
    /// that this returns, which is still to be filled: with a jump to a handler, say, or a throw.
    pub fn side_exit(&mut self, cond: Value) -> Fallible<Block> {
        let (rest, exit) = (self.block()?, self.cold_block()?);
        self.branch(cond, (rest, &[]), (exit, &[]))?;
        self.switch_to(rest);
        Ok(exit)
    }

    /// Goes on if the integer `cond` is not zero. Otherwise it calls `handler` with the deopt state of
    /// `id` and `values`, and returns what that returns. The handler is a host function that reads the
    /// state from the stack, and finishes the function's work by other means.
    pub fn deopt_unless(
        &mut self,
        cond: Value,
        (handler, args): (Callee, &[Value]),
        id: u64,
        values: &[Value],
    ) -> Fallible {
        let exit = self.side_exit(cond)?;
        let rest = self.current_block();
        self.switch_to(exit);
        let state = CallOptions::default().deopt(id, values).live_in();
        let call = self.call_with(handler, args, state)?;
        self.return_results(call)?;
        self.switch_to(rest);
        Ok(())
    }
}
