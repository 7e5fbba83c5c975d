//! A resolver that has failed. Queries are diverted to it only while that fault lasts.

use std::sync::{Arc, Mutex};

use retry_probes::host;
use retry_probes::threads::locked;
use simple_dns::{Packet, PacketFlag, RCODE};
use tokio::net::UdpSocket;

use crate::inject::windows::Windows;

const LONGEST_QUERY: usize = 1500;

pub async fn serve(socket: UdpSocket, windows: Arc<Mutex<Windows>>) {
    let mut bytes = [0; LONGEST_QUERY];
    while let Ok((len, client)) = socket.recv_from(&mut bytes).await {
        let Ok(query) = Packet::parse(&bytes[..len]) else { continue };
        for question in &query.questions {
            let (name, kind) = (question.qname.to_string(), question.qtype.into());
            locked(&windows).with_open(|window| window.ledger.note_failed_lookup(&name, kind, query.id(), host::now()));
        }
        let mut reply = query.into_reply();
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        *reply.rcode_mut() = RCODE::ServerFailure;
        if let Ok(reply) = reply.build_bytes_vec() {
            let _ = socket.send_to(&reply, client).await;
        }
    }
}
