//! Which of a driver's fragment layouts kernels may rely on. These need no adapter.

use proptest::prelude::*;
use torch_webgpu::target::{FragmentLayout, TensorCores};

fn cores(subgroup: u32) -> TensorCores {
    TensorCores::new([16; 3], [subgroup; 2]).unwrap()
}

/// The holders of a fragment in which bit `n` of a position is bit `order[n]` of its holder.
fn holders(order: &[u32]) -> Vec<u32> {
    let holder = |at: u32| (0..).zip(order).map(|(from, to)| ((at >> from) & 1) << to).sum();
    (0..256).map(holder).collect()
}

fn orders() -> impl Strategy<Value = Vec<u32>> {
    Just((0..8).collect::<Vec<_>>()).prop_shuffle()
}

proptest! {
    #![proptest_config(crate::cases(64))]

    #[test]
    fn a_linear_layout_places_every_element(order in orders()) {
        let holders = holders(&order);
        let layout = FragmentLayout::fit(&holders, cores(32)).unwrap();
        for (at, holder) in (0..).zip(holders) {
            prop_assert_eq!(layout.position(holder / 8, holder % 8), [at / 16, at % 16]);
        }
    }

    #[test]
    fn any_other_is_refused(order in orders(), at in 0..256_usize, further in 1..256_usize) {
        let (mut swapped, other) = (holders(&order), (at + further) % 256);
        let mut held_twice = swapped.clone();
        swapped.swap(at, other);
        held_twice[at] = held_twice[other];
        prop_assert_eq!(FragmentLayout::fit(&swapped, cores(32)), None);
        prop_assert_eq!(FragmentLayout::fit(&held_twice, cores(32)), None);
    }
}

#[test]
fn swizzled_layouts_and_narrow_subgroups_are_refused() {
    let swizzled: Vec<u32> = (0..256).map(|at| at ^ (at / 16)).collect();
    assert_eq!(FragmentLayout::fit(&swizzled, cores(32)), None);
    let in_order: Vec<u32> = (0..256).collect();
    assert_eq!(FragmentLayout::fit(&in_order, cores(8)), None);
}
