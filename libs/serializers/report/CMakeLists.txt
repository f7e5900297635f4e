qmill_add_library(report VERSION 0.1.0 FOLDER serializers/report
  SOURCES charts.cc report.cc
  USES ir)
