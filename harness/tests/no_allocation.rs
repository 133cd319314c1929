//! The loop's promise: nothing is allocated between two tokens, phases included.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use latency_gate_harness::protocol::{Prompt, Run};
use latency_gate_harness::{Closures, phase, time_request};

thread_local! {
    static ALLOCATIONS: Cell<u32> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn the_allocation_count_stands_still_from_the_first_token_to_the_last() {
    let mut decoder = Closures::new("cpu", (), |()| Ok(()), |(), _| Ok(phase("forward", || ALLOCATIONS.get())));
    let run = Run::new(Prompt::Tokens(vec![1; 8]), 5000);
    let counts = time_request(&mut decoder, &run, || Ok(())).unwrap().tokens;
    assert!(counts[0] > 0, "the allocator is not counting");
    assert_eq!(counts[0], counts[4999]);
}
