<Configuration>
  <Appenders>
    <RandomAccessFile name="file" fileName="${sys:log}">
      <PatternLayout pattern="%msg%n"/>
    </RandomAccessFile>
  </Appenders>
  <Loggers>
    <Root level="info"><AppenderRef ref="file"/></Root>
  </Loggers>
</Configuration>
