//! Keeps IPv4 VIPs out of ARP. IPv6 needs nothing like it: neighbour discovery on a link knows
//! only that link's addresses.

use netlink_packet_route::link::LinkFlags;
use rustix::io::Errno;

use super::kernel::{Kernel, link::Setting, sysctl};

/// No answers for addresses of host scope. Unlike 1 and 2, it leaves all others as they were.
const IGNORE_HOST_SCOPE: u32 = 3;
/// A request's sender is the interface's own address, not that of the packet that waits for it.
const ANNOUNCE_BEST_ADDRESS: u32 = 2;

pub(super) fn silence(kernel: &mut Kernel) -> Result<(), String> {
    for (setting, name, value) in [
        (Setting::ArpIgnore, "arp_ignore", IGNORE_HOST_SCOPE),
        (Setting::ArpAnnounce, "arp_announce", ANNOUNCE_BEST_ADDRESS),
    ] {
        let for_all = sysctl(&format!("ipv4/conf/all/{name}"));
        let is_silent = |own: u32| match setting {
            // 1 and 2 are stricter than 3, though the kernel takes the higher number.
            Setting::ArpIgnore => matches!(own.max(for_all), 1..=3 | 8),
            _ => own.max(for_all) == value,
        };
        let loud: Vec<_> = (kernel.view.links.values())
            .filter(|link| {
                !link
                    .flags
                    .intersects(LinkFlags::Loopback | LinkFlags::Noarp)
            })
            .filter(|link| link.setting(setting).is_some_and(|own| !is_silent(own)))
            .map(|link| (link.index, link.name.clone()))
            .collect();
        for (index, link) in loud {
            match kernel.set(index, setting, value) {
                Err(refusal) if refusal.errno != Errno::NODEV => {
                    return Err(format!(
                        "{link} may tell its neighbours of VIPs: cannot set its {name} to {value}: \
                         {refusal}"
                    ));
                }
                _ => {}
            }
        }
    }
    Ok(())
}
