package main

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/integration/cluster"
)

// goClient is the Go client on a cluster of so many nodes.
func goClient(nodes int) entrant {
	return entrant{"tlogfs-client", func(s *stage) (system, error) {
		s.describe("tlogfs-client", "the Go client with its defaults, on the socket of one node or over TLS to three; "+
			"a log's writers share one `Writer`, and call `Append`, or `Send` for a stream")
		c, err := s.defaultCluster(nodes)
		if err != nil {
			return nil, err
		}
		connected, err := client.Dial(context.Background(), clientConfig(c))
		if err == nil {
			s.cleanups = append(s.cleanups, func() { _ = connected.Close() })
		}
		return apiTree{connected}, err
	}}
}

func clientConfig(c *cluster.Cluster) client.Config {
	if len(c.Nodes) == 1 {
		return client.Config{Socket: c.Nodes[0].Socket()}
	}
	config := client.Config{Certs: c.Certs, Name: c.Nodes[0].Name}
	for _, n := range c.Nodes {
		config.Addresses = append(config.Addresses, n.Address())
	}
	return config
}

type apiTree struct{ client *client.Client }

func (t apiTree) create(name string) (log, error) {
	created := &apiLog{file: t.client.Path(name)}
	_, err := created.file.Create(context.Background(), 0o644)
	return created, err
}

type apiLog struct {
	file client.File

	mu      sync.Mutex
	writer  *client.Writer
	writers int
}

func (l *apiLog) remove() error { return l.file.Remove(context.Background()) }

func (l *apiLog) openWriter(work load) (_ writer, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writers == 0 {
		if l.writer, err = l.file.OpenWriter(context.Background(), client.WriterOptions{}); err != nil {
			return nil, err
		}
	}
	l.writers++
	return &apiWriter{l, l.writer, work.streamed}, nil
}

func (l *apiLog) read(_ int, visit func([]byte) error) error {
	reader, err := l.file.Read(context.Background(), client.View{})
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(record.Data)
		}
		if err != nil {
			return err
		}
	}
}

type apiWriter struct {
	log      *apiLog
	writer   *client.Writer
	streamed bool
}

func (w *apiWriter) append(record []byte) error {
	if w.streamed {
		return w.writer.Send(context.Background(), record)
	}
	_, err := w.writer.Append(context.Background(), record)
	return err
}

func (w *apiWriter) Close() error {
	w.log.mu.Lock()
	defer w.log.mu.Unlock()
	w.log.writers--
	if w.log.writers > 0 {
		return w.writer.Flush(context.Background())
	}
	return w.writer.Close(context.Background())
}
