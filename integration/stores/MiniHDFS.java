import java.io.*;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.ha.HAServiceProtocol.*;
import org.apache.hadoop.hdfs.*;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * Runs NameNodes and DataNodes on loopback until its input ends.
 * Arguments: DIRECTORY NAMENODES DATANODES [PROPERTY=VALUE ...].
 * It prints the NameNodes' addresses on one line, and then answers each command with a line.
 * With the one argument CONFIGURATION, it runs only the NameNode that "release-active" has stopped.
 */
public class MiniHDFS {
  public static void main(String[] args) throws Exception {
    PrintStream answers = System.out;
    System.setOut(System.err);
    try {
      if (args.length == 1) {
        serveNameNode(args[0], answers);
      } else {
        serve(args, answers);
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }

  static final String ERASURE_CODE = "XOR-2-1-1024k"; // Three DataNodes are enough for it.

  static void serveNameNode(String file, PrintStream answers) throws Exception {
    Configuration conf = new HdfsConfiguration();
    conf.addResource(new Path(file));
    NameNode node = NameNode.createNameNode(new String[0], conf);
    while (node.isInSafeMode() || node.getNamesystem().getCapacityRemaining() == 0) {
      Thread.sleep(100);
    }
    node.getRpcServer().transitionToActive(new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER_FORCED));
    answers.println(node.getHostAndPort());
    System.in.read();
  }

  static void serve(String[] args, PrintStream answers) throws Exception {
    int nameNodes = Integer.parseInt(args[1]), dataNodes = Integer.parseInt(args[2]);
    Configuration conf = new HdfsConfiguration();
    for (String property : Arrays.copyOfRange(args, 3, args.length)) {
      String[] pair = property.split("=", 2);
      conf.set(pair[0], pair[1]);
    }
    UserGroupInformation.setConfiguration(conf);
    MiniDFSCluster.Builder builder = new MiniDFSCluster.Builder(conf, new File(args[0])).numDataNodes(dataNodes);
    if (nameNodes > 1) {
      builder.nnTopology(MiniDFSNNTopology.simpleHATopology(nameNodes));
    }
    MiniDFSCluster cluster = builder.build();
    int active = 0;
    if (nameNodes > 1) {
      cluster.transitionToActive(active);
    }
    cluster.waitActive();
    cluster.getFileSystem(active).mkdirs(new Path("/archives"));
    cluster.getFileSystem(active).setPermission(new Path("/archives"), new FsPermission((short) 0777));

    StringJoiner addresses = new StringJoiner(" ");
    for (int i = 0; i < nameNodes; i++) {
      addresses.add("127.0.0.1:" + cluster.getNameNodePort(i));
    }
    answers.println(addresses);

    Deque<MiniDFSCluster.DataNodeProperties> dead = new ArrayDeque<>();
    for (Scanner commands = new Scanner(System.in); commands.hasNextLine();) {
      String answer = "ok";
      String[] words = commands.nextLine().split(" ");
      switch (words[0]) {
        case "erasure-code" -> {
          DistributedFileSystem fs = cluster.getFileSystem(active);
          Path dir = new Path(words[1]);
          fs.mkdirs(dir);
          fs.setPermission(dir, new FsPermission((short) 0777));
          fs.enableErasureCodingPolicy(ERASURE_CODE);
          fs.setErasureCodingPolicy(dir, Boolean.parseBoolean(words[2]) ? ERASURE_CODE : "replication");
        }
        case "put-erasure-coded" -> {
          try (OutputStream file = cluster.getFileSystem(active).createFile(new Path(words[1])).ecPolicyName(ERASURE_CODE).build()) {
            file.write(new byte[1000]);
          }
        }
        case "release-active" -> {
          try (OutputStream file = new FileOutputStream(words[1])) {
            cluster.getConfiguration(active).writeXml(file);
          }
          cluster.shutdownNameNode(active);
        }
        case "kill-datanode" -> {
          answer = "127.0.0.1:" + cluster.getDataNodes().get(0).getXferPort();
          dead.add(cluster.stopDataNode(0));
        }
        case "revive-datanodes" -> {
          while (!dead.isEmpty()) {
            cluster.restartDataNode(dead.remove(), true);
          }
          cluster.waitActive();
        }
        case "fail-over" -> {
          if (cluster.getNameNode(active) != null) {
            cluster.transitionToStandby(active);
          }
          active = (active + 1) % nameNodes;
          cluster.transitionToActive(active);
        }
        default -> throw new IllegalArgumentException("unknown command");
      }
      answers.println(answer);
    }
  }
}
