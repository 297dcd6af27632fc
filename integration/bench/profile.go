package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/tlogfs/tlogfs/integration/cluster"
	"golang.org/x/sync/errgroup"
)

// profile takes a CPU profile of every tlogfs node, and of the first two client mounts, for the length of a turn.
// It repeats the turn meanwhile, and discards the samples.
func (s *stage) profile(name string, take turn) error {
	if err := os.MkdirAll(s.profileDir, 0o755); err != nil {
		return err
	}
	fetches, done := errgroup.WithContext(context.Background())
	for _, c := range s.clusters {
		for _, n := range slices.Concat(c.Nodes, c.Clients[:min(len(c.Clients), 2)]) {
			fetches.Go(func() error { return s.saveProfile(n, filepath.Join(s.profileDir, name+"-"+n.Name+".prof")) })
		}
	}
	fetched := make(chan error, 1)
	go func() { fetched <- fetches.Wait() }()
	for done.Err() == nil {
		if _, err := take(); err != nil {
			return err
		}
	}
	return <-fetched
}

func (s *stage) saveProfile(n *cluster.Node, path string) error {
	response, err := http.Get(fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%.0f", n.MetricsAddress(), math.Ceil(s.duration.Seconds())))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("profile %s: %s", n.Name, response.Status)
	}
	profile, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	fmt.Println("   profile:", path)
	return os.WriteFile(path, profile, 0o644)
}
