package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

// natsReadAheadBytes keeps a consumer busy, and is well under the 64 MiB at
// which the server drops a slow one.
const natsReadAheadBytes = 16 * mib

func natsSynced(nodes int) entrant   { return natsEntrant("nats", nodes, "always") }
func natsUnsynced(nodes int) entrant { return natsEntrant("nats-nosync", nodes, "2m") }

func natsEntrant(name string, nodes int, syncInterval string) entrant {
	return entrant{name, func(s *stage) (system, error) {
		version, err := s.output("nats-server", "--version")
		if err != nil {
			return nil, err
		}
		s.describe(name, fmt.Sprintf("%s, JetStream file storage, `sync_interval: %s`, a replica on each node, no TLS, no message ids; "+
			"nats.go %s writers share a connection to the stream's leader and wait for each ack; reads use an ordered consumer with %d MiB in flight",
			version, syncInterval, nats.Version, natsReadAheadBytes/mib))
		return startNATS(s, name, nodes, syncInterval)
	}}
}

// A natsCluster has a connection to each server, by name.
type natsCluster struct {
	servers map[string]jetstream.JetStream
	first   jetstream.JetStream
}

func startNATS(s *stage, prefix string, nodes int, syncInterval string) (*natsCluster, error) {
	ports, err := s.reservePorts(2 * nodes)
	if err != nil {
		return nil, err
	}
	clientPorts, routePorts := ports[:nodes], ports[nodes:]
	var routes []string
	for _, port := range routePorts {
		routes = append(routes, fmt.Sprintf(`"nats://127.0.0.1:%d"`, port))
	}
	c := &natsCluster{servers: map[string]jetstream.JetStream{}}
	for i := range nodes {
		name := fmt.Sprintf("%s-%d", prefix, i+1)
		path := filepath.Join(s.group.Dir, name)
		config := fmt.Sprintf("server_name: %q\nlisten: \"127.0.0.1:%d\"\njetstream { store_dir: %q, sync_interval: %q }\n", name, clientPorts[i], path, syncInterval)
		if nodes > 1 {
			config += fmt.Sprintf("cluster { name: bench, listen: \"127.0.0.1:%d\", routes: [%s] }\n", routePorts[i], strings.Join(routes, ", "))
		}
		if err := os.WriteFile(path+".conf", []byte(config), 0o644); err != nil {
			return nil, err
		}
		server, err := s.group.Start(name, []string{"nats-server", "--config", path + ".conf"}, nil)
		if err != nil {
			return nil, err
		}
		if err := server.WaitOutput("Server is ready"); err != nil {
			return nil, err
		}
		conn, err := nats.Connect(fmt.Sprintf("127.0.0.1:%d", clientPorts[i]), nats.NoReconnect())
		if err != nil {
			return nil, err
		}
		s.cleanups = append(s.cleanups, conn.Close)
		if c.servers[name], err = jetstream.New(conn, jetstream.WithDefaultTimeout(cluster.Patience)); err != nil {
			return nil, err
		}
		if i == 0 {
			c.first = c.servers[name]
		}
	}
	// Until the servers have elected a leader, requests are dropped unanswered.
	return c, cluster.WaitFor(cluster.Patience, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if _, err := c.first.CreateStream(ctx, jetstream.StreamConfig{Name: "probe", Replicas: nodes}); err != nil {
			return err
		}
		return c.first.DeleteStream(ctx, "probe")
	})
}

func (c *natsCluster) create(name string) (log, error) {
	config := jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage, Replicas: len(c.servers)}
	stream, err := c.first.CreateStream(context.Background(), config)
	if err != nil {
		return nil, err
	}
	created := &natsStream{name: name, leader: c.first}
	if len(c.servers) > 1 {
		info := stream.CachedInfo().Cluster
		created.leader = c.servers[info.Leader]
		if created.leader == nil {
			return nil, fmt.Errorf("stream %s has the leader %q", name, info.Leader)
		}
		created.follower = c.servers[info.Replicas[0].Name]
	}
	return created, nil
}

// A natsStream takes messages on the subject that is its name.
type natsStream struct {
	name             string
	leader, follower jetstream.JetStream
}

func (n *natsStream) remove() error { return n.leader.DeleteStream(context.Background(), n.name) }

func (n *natsStream) openWriter(load) (writer, error) { return n, nil }

func (n *natsStream) append(record []byte) error {
	_, err := n.leader.Publish(context.Background(), n.name, record)
	return err
}

func (n *natsStream) Close() error { return nil }

func (n *natsStream) read(_ int, visit func([]byte) error) error {
	stream, err := n.leader.Stream(context.Background(), n.name)
	if err != nil {
		return err
	}
	consumer, err := stream.OrderedConsumer(context.Background(), jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(natsReadAheadBytes))
	if err != nil {
		return err
	}
	stop := sync.OnceFunc(messages.Stop)
	defer stop()
	defer time.AfterFunc(cluster.Patience, stop).Stop()
	for range stream.CachedInfo().State.Msgs {
		message, err := messages.Next()
		if err != nil {
			return err
		}
		if err := visit(message.Data()); err != nil {
			return err
		}
	}
	return nil
}

// follow uses a push consumer that keeps no replicated state, the quickest kind.
func (n *natsStream) follow(int) (next func() ([]byte, error), stop func() error, err error) {
	conn := n.follower.Conn()
	subscription, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil, nil, err
	}
	_, err = n.follower.CreatePushConsumer(context.Background(), n.name, jetstream.ConsumerConfig{
		DeliverSubject: subscription.Subject, AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true,
	})
	if err != nil {
		return nil, nil, errors.Join(err, subscription.Unsubscribe())
	}
	next = func() ([]byte, error) {
		message, err := subscription.NextMsg(cluster.Patience)
		if err != nil {
			return nil, err
		}
		return message.Data, nil
	}
	return next, subscription.Unsubscribe, nil
}
