package hdfs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"sync/atomic"
	"time"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"
)

const defaultPort = "8020"

// connection is a client that serves one call. The library knows no contexts,
// so the way to stop a call is to close its sockets, and then they must not be
// anyone else's.
type connection struct {
	*hdfs.Client
	replicas int // the cluster's default
	cancel   context.CancelFunc
}

func (s *Store) with(ctx context.Context, call func(*connection) error) error {
	c, err := s.connect(ctx)
	if err != nil {
		return translate(err)
	}
	defer c.Close()
	return translate(call(c))
}

func (s *Store) connect(ctx context.Context) (*connection, error) {
	options, err := s.options()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var dialled atomic.Value
	options.DatanodeDialFunc = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := s.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return impatientConn{conn, s.patience}, nil
	}
	options.NamenodeDialFunc = func(_ context.Context, network, address string) (net.Conn, error) {
		dialled.Store(address)
		return s.dial(ctx, network, address)
	}
	client, err := hdfs.NewClient(options)
	if err != nil {
		cancel()
		return nil, err
	}
	c := &connection{Client: client, cancel: cancel}
	// The client passes over a standby by itself, but over a NameNode that hangs
	// only after a call has failed.
	for range options.Addresses {
		var defaults hdfs.ServerDefaults
		if defaults, err = client.ServerDefaults(); err == nil {
			s.active.Store(dialled.Load())
			c.replicas = defaults.Replication
			return c, nil
		}
	}
	_ = c.Close()
	return nil, err
}

// dial returns a socket that lasts no longer than ctx.
func (s *Store) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: s.patience}).DialContext(ctx, network, address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// impatientConn gives up on a silent DataNode while there is time to try another.
type impatientConn struct {
	net.Conn
	patience time.Duration
}

func (c impatientConn) Read(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(c.patience)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Close may be called while the connection is in use.
func (c *connection) Close() error {
	c.cancel()
	if err := c.Client.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// nameNodes returns the addresses to try, in order.
func (s *Store) nameNodes(conf hadoopconf.HadoopConf) []string {
	if addresses := conf.NamenodesForNameservice(s.authority); len(addresses) > 0 {
		active, _ := s.active.Load().(string)
		if i := slices.Index(addresses, active); i > 0 {
			addresses[0], addresses[i] = active, addresses[0]
		}
		return addresses
	}
	if _, _, err := net.SplitHostPort(s.authority); err != nil {
		return []string{s.authority + ":" + defaultPort}
	}
	return []string{s.authority}
}

func (s *Store) options() (options hdfs.ClientOptions, err error) {
	conf, err := hadoopconf.LoadFromEnvironment()
	if err != nil {
		return options, fmt.Errorf("read the Hadoop configuration: %w", err)
	}
	options = hdfs.ClientOptionsFromConf(conf)
	if options.Addresses = s.nameNodes(conf); len(options.Addresses) > 1 {
		options.NamenodeReadTimeout = s.patience
	}
	if options.KerberosClient != nil {
		options.KerberosClient, err = s.kerberos.logIn()
		return options, err
	}
	if options.User = os.Getenv("HADOOP_USER_NAME"); options.User == "" {
		current, err := user.Current()
		if err != nil {
			return options, fmt.Errorf("set HADOOP_USER_NAME: %w", err)
		}
		options.User = current.Username
	}
	return options, nil
}
