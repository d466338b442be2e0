//! keepalived.conf, as keepalived.conf(5) describes it.

mod expand;
mod lvs;
mod syntax;
mod track;
mod vrrp;

use std::{path::Path, time::Duration};

pub(super) use self::syntax::split_command;
use super::{
    Context,
    directive::Directive,
    model::{Setup, seconds},
    notes::{
        Advice,
        Urgency::{Remark, ToDo},
    },
    source::Result,
};

#[rustfmt::skip]
const ADVICE: &[Advice] = &[
    (Remark, "authentication", "not copied: there is no VRRP to protect; a [[peer]] can have a password-file"),
    (ToDo, "priority", "there is no election: every healthy node takes traffic. If only one may, set standby = true or prepend on the others, so that the file differs per node"),
    (Remark, "state nopreempt preempt", "not needed: there is no election"),
    (Remark, "vrrp_script vrrp_track_ track_file/ track_process/", "no instance tracks it, so it is left out"),
    (Remark, "virtual_server_group", "no virtual server uses it, so it is left out"),
    (Remark, "interface dont_track_primary linkbeat", "not needed: the VIP goes on lo, and its route goes with the BGP session"),
    (Remark, "router_id lvs_id", "not needed: it names the node in mail, and is no BGP router ID"),
    (ToDo, "vrrp_notify_fifo lvs_notify_fifo notify quorum_up quorum_down startup_script shutdown_script", "vipd runs no hooks: have a program follow `vipctl --json watch`"),
    (ToDo, "notification_email smtp_ enable_snmp enable_traps snmp_ enable_dbus", "vipd sends no mail or traps: alert on its [metrics]"),
    (ToDo, "virtual_routes virtual_rules static_", "vipd does not add these: move them to the node's network settings"),
    (ToDo, "track_bfd bfd_instance", "set bfd on the [[peer]] to watch the router"),
    (ToDo, "net_namespace vrf", "start vipd in that namespace or VRF"),
    (ToDo, "no_accept", "vipd always accepts traffic to a VIP: use a firewall to refuse it"),
    (Remark, "user script_user enable_script_security", "commands run as vipd's own user"),
    (Remark, "init_fail alpha omega warmup ha_suspend", "not needed: a VIP or a backend waits for its first verdict"),
    (Remark, "vrrp_ virtual_router_id advert_int garp_ gna_ unicast_ mcast_ check_unicast_src version native_ipv6 accept use_vmac vmac_ use_ipvlan strict_mode skip_check_adv_addr promote_secondaries track_src_ip lower_prio higher_prio down_timer old_unicast kernel_rx global_tracking sync_group_tracking", "not needed: it tunes VRRP, which BGP replaces"),
    (Remark, "max_auto_priority min_auto_priority checker_ bfd_ process_name debug dynamic_interfaces default_interface nftables lvs_ instance use_pid_dir child_wait_time include_check log_", "not needed: it tunes the keepalived process"),
    (Remark, "inhibit_on_failure", "not needed: a backend that fails always keeps its open connections"),
    (Remark, "delay_before_retry fast_recovery http_protocol enable_sni nat_mask", "probes have one interval and speak HTTP/1.1; vipd has no such setting"),
    (ToDo, "quorum hysteresis uthreshold lthreshold", "vipd has no such threshold: one healthy backend is enough, and none is ever full"),
    (ToDo, "digest regex", "not carried over: give the probe an expect with a part of the body"),
    (ToDo, "connect_ip bindto bind_", "not carried over: a probe goes to the backend itself, from the node's usual address"),
];

pub(super) fn read(
    path: &Path,
    config_id: &str,
    setup: &mut Setup,
    context: &mut Context<'_>,
) -> Result<()> {
    let lines = expand::lines(path, config_id, context)?;
    let top = syntax::parse(path, &lines)?;
    if top
        .find(&["vrrp_instance", "virtual_server"])
        .next()
        .is_none()
    {
        let problem = "it has no vrrp_instance and no virtual_server: is it a keepalived.conf?";
        return Err(top.place.error(problem));
    }
    vrrp::read(&top, setup, context)?;
    lvs::read(&top, setup, context)?;
    top.all(&["global_defs"]);
    context.notes.sweep(&top, ADVICE);
    Ok(())
}

/// A setting in seconds. Zero leaves the default.
fn timer(block: &Directive, keyword: &str) -> Result<Option<Duration>> {
    let Some(line) = block.last(&[keyword]) else {
        return Ok(None);
    };
    let value = line.argument(0);
    let timer = seconds(value).ok_or_else(|| line.expected("a number of seconds", value))?;
    Ok((!timer.is_zero()).then_some(timer))
}
