package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/redis/rueidis"
)

var (
	redisStreams = entrant{"redis", func(s *stage) (system, error) { return startRedis(s, "redis", false) }}
	// redisShared is Redis at its best, where all writers are in one process.
	redisShared = entrant{"redis-shared", func(s *stage) (system, error) { return startRedis(s, "redis-shared", true) }}
)

type redisServer struct {
	client    rueidis.Client
	pipelined bool
}

func startRedis(s *stage, name string, pipelined bool) (system, error) {
	// Snapshots and rewrites would only take time from the appends.
	settings := []string{"--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0", "--save", ""}
	version, err := s.output("redis-server", "--version")
	if err != nil {
		return nil, err
	}
	version, _, _ = strings.Cut(version, " sha=")
	connections := "a connection for each writer"
	if pipelined {
		connections = "all writers pipelined over one connection"
	}
	s.describe(name, fmt.Sprintf("%s, `XADD`, `%s\"\"`, no TLS; rueidis, %s", version, strings.Join(settings, " "), connections))

	dir := filepath.Join(s.group.Dir, name)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	port, err := s.group.ReservePort()
	if err != nil {
		return nil, err
	}
	server, err := s.group.Start(name, append([]string{"redis-server", "--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", dir}, settings...), nil)
	if err != nil {
		return nil, err
	}
	if err := server.WaitOutput("Ready to accept connections"); err != nil {
		return nil, err
	}
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{fmt.Sprintf("127.0.0.1:%d", port)}, ForceSingleClient: true,
		DisableCache: true, DisableRetry: true, PipelineMultiplex: -1,
	})
	if err != nil {
		return nil, err
	}
	s.cleanups = append(s.cleanups, client.Close)
	return redisServer{client, pipelined}, nil
}

func (r redisServer) create(name string) (log, error) { return redisStream{r, name}, nil }

type redisStream struct {
	redisServer
	key string
}

func (r redisStream) remove() error {
	return r.client.Do(context.Background(), r.client.B().Del().Key(r.key).Build()).Error()
}

func (r redisStream) openWriter(load) (writer, error) {
	if r.pipelined {
		return redisWriter{r.client, r.key, func() {}}, nil
	}
	client, release := r.client.Dedicate()
	return redisWriter{client, r.key, release}, nil
}

func (r redisStream) read(_ int, visit func([]byte) error) error {
	start := "-"
	for {
		page := r.client.B().Xrange().Key(r.key).Start(start).End("+").Count(10_000).Build()
		entries, err := r.client.Do(context.Background(), page).AsXRangeSlices()
		if err != nil || len(entries) == 0 {
			return err
		}
		for _, entry := range entries {
			if err := visit([]byte(entry.FieldValues[0].Value)); err != nil {
				return err
			}
		}
		start = "(" + entries[len(entries)-1].ID
	}
}

type redisWriter struct {
	client  rueidis.CoreClient
	key     string
	release func()
}

func (w redisWriter) append(record []byte) error {
	add := w.client.B().Xadd().Key(w.key).Id("*").FieldValue().FieldValue("r", rueidis.BinaryString(record)).Build()
	return w.client.Do(context.Background(), add).Error()
}

func (w redisWriter) Close() error {
	w.release()
	return nil
}
