package stores

import (
	"bufio"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

//go:embed MiniHDFS.java
var miniHDFSSource []byte

const nameservice = "tlogfs"

// HDFSOptions configure a cluster.
type HDFSOptions struct {
	DataNodes int  // 3 unless set
	HA        bool // two NameNodes behind a nameservice
	Kerberos  bool // a KDC of its own, and authenticated DataNodes
}

// HDFS is a running Hadoop file system, all in one JVM. Its methods are not
// safe for concurrent use.
type HDFS struct {
	NameNodes []string // host:port
	KDC       *KDC     // nil without Kerberos

	confDir  string
	process  *process
	commands io.Writer
	pipe     *os.File
	answers  *bufio.Reader
}

// StartHDFS starts a cluster that keeps its files in dir.
func StartHDFS(dir string, options HDFSOptions) (_ *HDFS, err error) {
	pom, err := installed("hadoop/pom.xml")
	if err != nil {
		return nil, err
	}
	if _, err := exec.LookPath("javac"); err != nil {
		return nil, fmt.Errorf("a JDK is %w", ErrNotInstalled)
	}
	h := &HDFS{confDir: filepath.Join(dir, "hadoop-conf")}
	defer func() {
		if err != nil {
			h.Stop()
		}
	}()
	source := filepath.Join(dir, "MiniHDFS.java")
	if err := errors.Join(os.MkdirAll(h.confDir, 0o755), os.WriteFile(source, miniHDFSSource, 0o644)); err != nil {
		return nil, err
	}
	nameNodes := "1"
	if options.HA {
		nameNodes = "2"
	}
	java := []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.io.tmpdir=" + dir,
		"-cp", filepath.Join(filepath.Dir(pom), "*")}
	// Clients and servers share these properties.
	var properties []string
	if options.Kerberos {
		if h.KDC, err = startKDC(dir); err != nil {
			return nil, err
		}
		java = append(java, "-Djava.security.krb5.conf="+h.KDC.conf)
		properties = h.KDC.hadoopProperties()
	}
	java = append(java, source, filepath.Join(dir, "hdfs"), nameNodes, strconv.Itoa(cmp.Or(options.DataNodes, 3)))
	if err := h.startJVM(exec.Command("java", append(java, properties...)...), dir); err != nil {
		return nil, err
	}
	if options.HA {
		properties = append(properties, "dfs.nameservices="+nameservice, "dfs.ha.namenodes."+nameservice+"=a,b",
			"dfs.namenode.rpc-address."+nameservice+".a="+h.NameNodes[0],
			"dfs.namenode.rpc-address."+nameservice+".b="+h.NameNodes[1])
	}
	site := "<configuration>\n"
	for _, property := range properties {
		name, value, _ := strings.Cut(property, "=")
		site += fmt.Sprintf("<property><name>%s</name><value>%s</value></property>\n", name, value)
	}
	return h, os.WriteFile(filepath.Join(h.confDir, "hdfs-site.xml"), []byte(site+"</configuration>\n"), 0o644)
}

func (h *HDFS) startJVM(cmd *exec.Cmd, dir string) (err error) {
	var output *os.File
	if h.pipe, output, err = os.Pipe(); err != nil {
		return err
	}
	cmd.Dir = dir
	cmd.Stdout = output
	h.answers = bufio.NewReader(h.pipe)
	// The servers run as "hdfs", so that no client is the superuser.
	cmd.Env = append(os.Environ(), "HADOOP_USER_NAME=hdfs")
	if h.commands, err = cmd.StdinPipe(); err == nil {
		h.process, err = start(cmd, filepath.Join(dir, "hdfs.log"))
	}
	if err := errors.Join(err, output.Close()); err != nil {
		return err
	}
	addresses, err := h.answer()
	h.NameNodes = strings.Fields(addresses)
	return err
}

func (h *HDFS) answer() (string, error) {
	if err := h.pipe.SetReadDeadline(time.Now().Add(startTimeout)); err != nil {
		return "", err
	}
	line, err := h.answers.ReadString('\n')
	if err != nil {
		return "", h.process.failed(err)
	}
	return strings.TrimSpace(line), nil
}

func (h *HDFS) command(name string) (answer string, err error) {
	if _, err := fmt.Fprintln(h.commands, name); err != nil {
		return "", h.process.failed(err)
	}
	return h.answer()
}

// KillDataNode stops one of the running DataNodes. As after a crash, the
// NameNode is not told, and goes on sending clients to the address returned.
func (h *HDFS) KillDataNode() (address string, err error) { return h.command("kill-datanode") }

// ReviveDataNodes starts the killed DataNodes again, with their blocks.
func (h *HDFS) ReviveDataNodes() error {
	_, err := h.command("revive-datanodes")
	return err
}

// FailOver makes the standby NameNode the active one.
func (h *HDFS) FailOver() error {
	_, err := h.command("fail-over")
	return err
}

// Stop kills the cluster.
func (h *HDFS) Stop() {
	if h.process != nil {
		h.process.stop()
	}
	if h.KDC != nil {
		h.KDC.process.stop()
	}
	_ = h.pipe.Close()
}

// Env returns the variables that a client needs.
func (h *HDFS) Env() []string {
	env := []string{"HADOOP_CONF_DIR=" + h.confDir, "HADOOP_USER_NAME=" + clientUser}
	if h.KDC != nil {
		env = append(env, "KRB5_CONFIG="+h.KDC.conf, "KRB5_CLIENT_KTNAME="+h.KDC.clientKeytab)
	}
	return env
}

// URL returns the archive URL of a directory below /archives, where anyone may write.
func (h *HDFS) URL(dir string) string {
	authority := h.NameNodes[0]
	if len(h.NameNodes) > 1 {
		authority = nameservice
	}
	return "hdfs://" + authority + "/archives/" + dir
}
