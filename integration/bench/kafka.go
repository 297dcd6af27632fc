package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	kafkaBrokers = 3
	// kafkaWarmUpTurns gives the JVMs time to compile the write path.
	kafkaWarmUpTurns     = 8
	kafkaLinger          = 5 * time.Millisecond
	kafkaBatchBytes      = 1_000_000
	kafkaBufferedRecords = 100_000
	// kafkaClusterID is any 16 bytes in base64.
	kafkaClusterID = "dGxvZ2ZzLWJlbmNobWFyaw"
)

var (
	kafkaJVM = []string{"-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"}
	// The default 64 and 100 KiB socket buffers slow 1 MB batches; -1 leaves them to the kernel.
	kafkaSettings = []string{
		"min.insync.replicas=2", "socket.send.buffer.bytes=-1", "socket.receive.buffer.bytes=-1",
		"replica.socket.receive.buffer.bytes=-1", "replica.fetch.max.bytes=8388608", "log.segment.delete.delay.ms=0",
	}

	kafkaSynced   = kafkaEntrant("kafka", "1")
	kafkaUnsynced = kafkaEntrant("kafka-nosync", "9223372036854775807")
)

func kafkaEntrant(name, flushMessages string) entrant {
	return entrant{name, func(s *stage) (system, error) {
		libs := os.Getenv("KAFKA_LIBS")
		if libs == "" {
			return nil, errors.New("KAFKA_LIBS must name the directory of Kafka's jars; scripts/bench.sh sets it")
		}
		s.describe(name, fmt.Sprintf("%s, %d KRaft brokers, one partition on all of them, `flush.messages=%s`, `%s`, `%s`, no TLS, warmed up for %d turns; "+
			"franz-go, idempotent, `acks=all`, %v linger, batches of %d bytes, %d records buffered, no compression",
			filepath.Base(libs), kafkaBrokers, flushMessages, strings.Join(kafkaSettings, " "), strings.Join(kafkaJVM, " "), kafkaWarmUpTurns,
			kafkaLinger, kafkaBatchBytes, kafkaBufferedRecords))
		c, err := shared(s, "kafka", func() (kafkaCluster, error) { return startKafka(s, libs) })
		c.flushMessages = flushMessages
		return c, err
	}}
}

type kafkaCluster struct {
	brokers       []string
	admin         *kgo.Client
	flushMessages string
}

func startKafka(s *stage, libs string) (c kafkaCluster, err error) {
	ports, err := s.reservePorts(2 * kafkaBrokers)
	if err != nil {
		return c, err
	}
	var controllers, voters []string
	for id := range kafkaBrokers {
		c.brokers = append(c.brokers, fmt.Sprintf("127.0.0.1:%d", ports[id]))
		controllers = append(controllers, fmt.Sprintf("127.0.0.1:%d", ports[kafkaBrokers+id]))
		voters = append(voters, fmt.Sprintf("%d@%s", id, controllers[id]))
	}
	err = inParallel(kafkaBrokers, func(id int) error {
		name := fmt.Sprintf("kafka-%d", id)
		dir := filepath.Join(s.group.Dir, name)
		config := strings.Join(append([]string{
			fmt.Sprintf("node.id=%d", id), "process.roles=broker,controller", "log.dirs=" + dir,
			"listeners=PLAINTEXT://" + c.brokers[id] + ",CONTROLLER://" + controllers[id],
			"controller.listener.names=CONTROLLER", "controller.quorum.voters=" + strings.Join(voters, ","),
		}, kafkaSettings...), "\n")
		if err := os.WriteFile(dir+".properties", []byte(config), 0o644); err != nil {
			return err
		}
		classPath := filepath.Join(libs, "*")
		if _, err := s.output("java", "-XX:TieredStopAtLevel=1", "-cp", classPath, "kafka.tools.StorageTool", "format", "--cluster-id", kafkaClusterID, "--config", dir+".properties"); err != nil {
			return err
		}
		broker, err := s.group.Start(name, append(append([]string{"java"}, kafkaJVM...), "-cp", classPath, "kafka.Kafka", dir+".properties"), nil)
		if err != nil {
			return err
		}
		return broker.WaitOutput("Kafka Server started")
	})
	if err != nil {
		return c, err
	}
	if c.admin, err = kgo.NewClient(kgo.SeedBrokers(c.brokers...)); err != nil {
		return c, err
	}
	s.cleanups = append(s.cleanups, c.admin.Close)
	c.flushMessages = "1"
	for range kafkaWarmUpTurns {
		if _, err := smallStream.appendUntil(s, c, forDuration(s.duration)); err != nil {
			return c, fmt.Errorf("warm up: %w", err)
		}
	}
	return c, nil
}

func (c kafkaCluster) create(name string) (log, error) {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: name, NumPartitions: 1, ReplicationFactor: kafkaBrokers,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "flush.messages", Value: &c.flushMessages}},
	}}
	response, err := request.RequestWith(context.Background(), c.admin)
	if err != nil {
		return nil, err
	}
	return kafkaTopic{c, name}, kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

// A kafkaTopic starts with an empty record for each producer: see openWriter.
type kafkaTopic struct {
	kafkaCluster
	name string
}

func (t kafkaTopic) remove() error {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &t.name}}
	response, err := request.RequestWith(context.Background(), t.admin)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

func (t kafkaTopic) connect(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(t.brokers...), kgo.MetadataMinAge(50*time.Millisecond))...)
}

func (t kafkaTopic) openWriter(l load) (writer, error) {
	if !l.streamed {
		return nil, errors.New("only streamed loads are measured on Kafka")
	}
	client, err := t.connect(
		kgo.DefaultProduceTopic(t.name), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1),
		kgo.RequiredAcks(kgo.AllISRAcks()), kgo.ProducerLinger(kafkaLinger), kgo.ProducerBatchMaxBytes(kafkaBatchBytes),
		kgo.MaxBufferedRecords(kafkaBufferedRecords), kgo.ProducerBatchCompression(kgo.NoCompression()),
	)
	if err != nil {
		return nil, err
	}
	// Sending an empty record finds the leader and obtains a producer id before the timing starts.
	ctx, cancel := context.WithTimeout(context.Background(), cluster.Patience)
	defer cancel()
	if err := client.ProduceSync(ctx, &kgo.Record{}).FirstErr(); err != nil {
		client.Close()
		return nil, err
	}
	p := &kafkaProducer{client: client}
	p.acknowledged = func(_ *kgo.Record, err error) {
		if err != nil {
			p.failure.Store(new(err))
		}
	}
	return p, nil
}

func (t kafkaTopic) read(_ int, visit func([]byte) error) error {
	client, err := t.connect(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{t.name: {0: kgo.NewOffset().AtStart()}}))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), cluster.Patience)
	defer cancel()
	// The first fetch tells where the end is.
	end := int64(1)
	for next := int64(0); next < end; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) { end = p.HighWatermark })
		for record := range fetches.RecordsAll() {
			next = record.Offset + 1
			if len(record.Value) == 0 {
				continue
			}
			if err := visit(record.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

type kafkaProducer struct {
	client       *kgo.Client
	acknowledged func(*kgo.Record, error)
	failure      atomic.Pointer[error]
}

func (p *kafkaProducer) append(record []byte) error {
	p.client.Produce(context.Background(), &kgo.Record{Value: bytes.Clone(record)}, p.acknowledged)
	return nil
}

func (p *kafkaProducer) Close() error {
	defer p.client.Close()
	if err := p.client.Flush(context.Background()); err != nil {
		return err
	}
	if err := p.failure.Load(); err != nil {
		return *err
	}
	return nil
}
