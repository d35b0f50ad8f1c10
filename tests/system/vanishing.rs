//! Consumers that disappear without a packet, as a device does when it loses power.

use crate::network::Network;
use crate::support::{Server, eventually};

const SERVER: usize = 0;
const DEVICE: usize = 1;

fn start(peer_timeout: &str) -> (Network, Server) {
    let network = Network::new(2);
    let server = network.start(SERVER, &["--peer-timeout", peer_timeout]);
    (network, server)
}

#[test]
fn a_message_sent_to_a_vanished_waiter_goes_to_the_next() {
    let (network, server) = start("1s");
    let (mut device, mut other) =
        (network.connect(DEVICE, SERVER, server.port), network.connect(SERVER, SERVER, server.port));
    device.begin("POP 600");
    network.isolate(&[DEVICE]);
    assert_eq!(other.ask("PUSH precious\nLEN"), "ACK");
    assert_eq!(other.line(), "0", "it is on its way to the device");
    assert_eq!(other.ask("POP 20"), "precious");
}

#[test]
fn a_message_on_its_way_to_a_vanished_waiter_survives_a_stop_and_a_kill() {
    for end in [Server::stop, Server::kill] {
        let (network, mut server) = start("10m");
        let mut device = network.connect(DEVICE, SERVER, server.port);
        device.begin("POP 600");
        network.isolate(&[DEVICE]);
        assert_eq!(network.within(SERVER, || server.exchange("PUSH precious\nLEN\n")), "ACK\n0\n");
        end(&mut server);
        server.restart();
        assert_eq!(network.within(SERVER, || server.exchange("POP\n")), "precious\n");
    }
}

#[test]
fn a_message_that_arrives_after_an_outage_is_not_repeated() {
    let (network, mut server) = start("10m");
    let mut device = network.connect(DEVICE, SERVER, server.port);
    device.begin("POP 600");
    network.block(SERVER, DEVICE);
    assert_eq!(network.within(SERVER, || server.exchange("PUSH late\n")), "ACK\n");
    network.heal();
    assert_eq!(device.line(), "late");
    assert_eq!(device.ask("PING"), "PONG");
    server.restart();
    assert_eq!(network.within(SERVER, || server.exchange("LEN\n")), "0\n");
}

#[test]
fn a_vanished_waiter_is_found_out_with_nothing_to_send_and_costs_no_work() {
    let (network, server) = start("1s");
    network.connect(SERVER, SERVER, server.port).exchange("PING\n");
    let mut device = network.connect(DEVICE, SERVER, server.port);
    device.begin("POP 600");
    let (descriptors, cpu_time) = (server.descriptors(), server.cpu_time());
    network.isolate(&[DEVICE]);
    eventually("the connection is closed", || server.descriptors() < descriptors);
    assert!((server.cpu_time() - cpu_time).as_millis() < 100);
}
