package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"path/filepath"

	"github.com/minio/minio-go/v7"
	"github.com/tlogfs/tlogfs/integration/cluster"
	"github.com/tlogfs/tlogfs/integration/stores"
)

const (
	uploadRate   metric = "up, MB/s"
	downloadRate metric = "down, MB/s"
)

func minioRow() row {
	return row{
		id: "minio", title: "1 node, archive 1 GiB to local MinIO, and `cat` it from there",
		metrics:    []metric{uploadRate, downloadRate},
		contenders: []contender{{"tlogfs", prepareArchiving}, {"minio", prepareMinioGo}},
		targets:    []target{beats("tlogfs", "minio", uploadRate, 0.8), beats("tlogfs", "minio", downloadRate, 0.8)},
	}
}

func (s *stage) minio() (*stores.MinIO, error) {
	return shared(s, "minio", func() (*stores.MinIO, error) {
		server, err := stores.StartMinIO(s.group.Dir)
		if err == nil {
			s.cleanups = append(s.cleanups, server.Stop)
		}
		return server, err
	})
}

func transferSample(records int, upload, between, download func() error) (sample, error) {
	megabytes := float64(records*largeRecord) / 1e6
	up, err := timed(upload)
	if err == nil {
		err = between()
	}
	if err != nil {
		return sample{}, err
	}
	down, err := timed(download)
	return sample{Values: map[metric]float64{uploadRate: megabytes / up.Seconds(), downloadRate: megabytes / down.Seconds()}}, err
}

func prepareArchiving(s *stage) (turn, error) {
	server, err := s.minio()
	if err != nil {
		return nil, err
	}
	c, err := s.startCluster(cluster.Config{Nodes: 1, Args: []string{"--archive-root", server.URL("bench")}, Env: server.Env()})
	records := s.scaled(gib / largeRecord)
	return func() (sample, error) {
		f := file{path: c.Nodes[0].Path(s.newName())}
		if err := f.create(); err != nil {
			return sample{}, err
		}
		if _, err := fillLarge(f, records); err != nil {
			return sample{}, err
		}
		upload := func() error { return archive(f.path) }
		download := func() error { return drain(s, f, largeRecord, records) }
		got, err := transferSample(records, upload, func() error { return segmentsFreed(f.path) }, download)
		return got, errors.Join(err, oneLarge.check([]log{f}, []int{records}), f.remove())
	}, err
}

// segmentsFreed waits until reads can only come from the store.
func segmentsFreed(path string) error {
	return cluster.WaitFor(cluster.Patience, func() error {
		var status struct {
			DiskBytes int `json:"disk-bytes"`
		}
		text, err := cluster.GetAttr(path, "status")
		if err == nil {
			err = json.Unmarshal([]byte(text), &status)
		}
		if err == nil && status.DiskBytes > largeRecord {
			err = errors.New("the node still has the log's segments")
		}
		return err
	})
}

func prepareMinioGo(s *stage) (turn, error) {
	server, err := s.minio()
	if err != nil {
		return nil, err
	}
	s.describe("minio", "minio-go with its defaults: a cached file of the same bytes up as one object, and down to nowhere")
	records := s.scaled(gib / largeRecord)
	source := file{path: filepath.Join(s.group.Dir, "source")}
	if err := source.create(); err != nil {
		return nil, err
	}
	if _, err := fillLarge(source, records); err != nil {
		return nil, err
	}
	ctx := context.Background()
	return func() (sample, error) {
		key := s.newName()
		got, err := transferSample(records, func() error {
			_, err := server.Client.FPutObject(ctx, stores.Bucket, key, source.path, minio.PutObjectOptions{})
			return err
		}, func() error { return nil }, func() error {
			object, err := server.Client.GetObject(ctx, stores.Bucket, key, minio.GetObjectOptions{})
			if err != nil {
				return err
			}
			defer object.Close()
			if n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, object, make([]byte, mib)); err != nil || n == int64(records*largeRecord) {
				return err
			}
			return io.ErrUnexpectedEOF
		})
		return got, errors.Join(err, server.Client.RemoveObject(ctx, stores.Bucket, key, minio.RemoveObjectOptions{}))
	}, nil
}
