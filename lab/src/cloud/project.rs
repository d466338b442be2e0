//! A project of one test's own, with load balancers that no reconciler made.

use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Api, Cloud, Cluster};
use crate::eventually;

/// A [`Cluster`] whose lists hold nothing of other tests', so that they are short and can be
/// counted. The administrator makes its resources, since the network `nodes` is another project's.
/// Dropping it deletes them.
pub struct Project {
    /// Its ID in Keystone. The user `lab` is a member.
    pub id: String,
    cluster: Cluster,
}

/// A load balancer with a TCP listener for each of its pools.
#[derive(Debug)]
pub struct Balancer {
    /// Its ID in Octavia.
    pub id: String,
    /// Its own address.
    pub vip: String,
    /// In the order of their listeners' ports.
    pub pools: Vec<Pool>,
    vip_port_id: String,
}

/// A pool of a [`Balancer`], with its one member.
#[derive(Debug)]
pub struct Pool {
    /// Its ID in Octavia.
    pub id: String,
    /// Its listener's.
    pub listener_id: String,
    /// Its member's.
    pub member_id: String,
    /// Nothing answers there.
    pub member_address: String,
}

impl Project {
    /// Makes the project.
    pub fn new(cloud: Cloud) -> Self {
        let cluster = Cluster::new(cloud);
        let project = json!({ "project": { "name": cluster.name, "domain_id": "default" } });
        let made = cluster.call_as("admin", Api::Keystone, "POST projects", project);
        let project = Self {
            id: text(&made["project"]["id"]),
            cluster,
        };
        project.grant("member");
        project.grant("load-balancer_member");
        project
    }

    /// Gives the user `lab` a role in it.
    pub fn grant(&self, role: &str) {
        let [user, role] = [("users", "lab"), ("roles", role)].map(|(kind, name)| {
            let line = format!("GET {kind}?name={name}");
            text(&self.admin(Api::Keystone, &line, Value::Null)[kind][0]["id"])
        });
        let line = format!("PUT projects/{}/users/{user}/roles/{role}", self.id);
        self.admin(Api::Keystone, &line, Value::Null);
    }

    /// Writes a cloud.conf that has only credentials, and leads through the proxy.
    pub fn credentials(&self) -> PathBuf {
        let text = format!(
            "[Global]\nauth-url = {}\nusername = lab\npassword = {}\ntenant-id = {}\n",
            self.proxy.auth_url(),
            self.fact("PASSWORD"),
            self.id,
        );
        self.host.write("project.conf", &text)
    }

    /// Makes a call as the administrator.
    #[track_caller]
    pub fn admin(&self, api: Api, line: &str, body: Value) -> Value {
        self.call_as("admin", api, line, body)
    }

    /// Creates a load balancer with one or two pools, and waits until it is ACTIVE. Unless `fields`
    /// say otherwise it is OVN's, has IPv4, and is tagged with the cluster's name. Amphora's pools
    /// are monitored, so that `heartbeat` decides their health.
    pub fn add_balancer(&self, pools: u8, fields: Value) -> Balancer {
        let mut all = json!({
            "project_id": self.id,
            "provider": "ovn",
            "vip_subnet_id": self.fact("SUBNET_ID"),
            "tags": [self.name],
        });
        for (key, value) in fields.as_object().expect("fields") {
            all[key] = value.clone();
        }
        all["listeners"] = (0..pools).map(|index| self.listener(index, &all)).collect();
        let body = json!({ "loadbalancer": all });
        let made = &self.admin(Api::Octavia, "POST loadbalancers", body)["loadbalancer"];
        let id = text(&made["id"]);
        let mut listeners = self.await_active(&id)["listeners"].take();
        let listeners = listeners.as_array_mut().expect("listeners");
        listeners.sort_by_key(|listener| text(&listener["name"]));
        Balancer {
            id,
            vip: text(&made["vip_address"]),
            pools: listeners.iter().map(Pool::of).collect(),
            vip_port_id: text(&made["vip_port_id"]),
        }
    }

    /// Gives a load balancer a floating IP, and returns that address.
    pub fn add_floating_ip(&self, balancer: &Balancer) -> String {
        let body = json!({ "floatingip": {
            "project_id": self.id,
            "floating_network_id": self.fact("FLOATING_NETWORK_ID"),
            "port_id": balancer.vip_port_id,
        } });
        let made = self.admin(Api::Neutron, "POST floatingips", body);
        text(&made["floatingip"]["floating_ip_address"])
    }

    /// Waits until no part of a load balancer is PENDING, and returns its tree of statuses.
    #[track_caller]
    pub fn await_active(&self, id: &str) -> Value {
        let line = format!("GET loadbalancers/{id}/status");
        let tree = || self.admin(Api::Octavia, &line, Value::Null)["statuses"].take();
        let is_settled = |tree: &Value| !tree.to_string().contains("PENDING_");
        eventually("nothing is PENDING", tree, is_settled)["loadbalancer"].take()
    }

    /// Sets the `operating_status` of a pool and its member, as a provider's monitor would.
    pub fn set_health(&self, pool: &Pool, status: &str) {
        for (kind, id) in [("members", &pool.member_id), ("pools", &pool.id)] {
            self.script(&format!("set-status {kind} {id} operating_status={status}"));
        }
    }

    fn listener(&self, index: u8, balancer: &Value) -> Value {
        let address = match balancer["vip_subnet_id"] == self.fact("SUBNET6_ID") {
            true => format!("2001:db8::25{index}"),
            false => format!("192.0.2.25{index}"),
        };
        let mut pool = json!({
            "protocol": "TCP",
            "lb_algorithm": "SOURCE_IP_PORT",
            "members": [{
                "address": address,
                "protocol_port": 8080,
                "subnet_id": balancer["vip_subnet_id"],
            }],
        });
        if balancer["provider"] == "amphora" {
            pool["lb_algorithm"] = "ROUND_ROBIN".into();
            pool["healthmonitor"] =
                json!({ "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1 });
        }
        pool["name"] = index.to_string().into();
        json!({
            "name": index.to_string(),
            "protocol": "TCP",
            "protocol_port": 80 + index,
            "default_pool": pool,
        })
    }

    fn clean_up(&self) {
        for (api, kind, options) in [
            (Api::Neutron, "floatingips", ""),
            (Api::Octavia, "loadbalancers", "?cascade=true"),
        ] {
            let list = format!("GET {kind}?project_id={}", self.id);
            let delete_a_page = || {
                let page = self.admin(api, &list, Value::Null)[kind].take();
                let page = page.as_array().expect("a list").clone();
                for item in &page {
                    let line = format!("DELETE {kind}/{}{options}", text(&item["id"]));
                    let _ = self.try_call_as("admin", api, &line, Value::Null);
                }
                page.len()
            };
            eventually("the project is empty", delete_a_page, |&left| left == 0);
        }
        let line = format!("DELETE projects/{}", self.id);
        self.admin(Api::Keystone, &line, Value::Null);
    }
}

impl Pool {
    fn of(listener: &Value) -> Self {
        let pool = &listener["pools"][0];
        Self {
            id: text(&pool["id"]),
            listener_id: text(&listener["id"]),
            member_id: text(&pool["members"][0]["id"]),
            member_address: text(&pool["members"][0]["address"]),
        }
    }
}

impl Deref for Project {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let _ = panic::catch_unwind(AssertUnwindSafe(|| self.clean_up()));
    }
}

#[track_caller]
fn text(value: &Value) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => panic!("{value} is not a string"),
    }
}
