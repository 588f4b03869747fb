"""All five papers' experiments, one after another: python -m benchmarks.papers."""

from benchmarks.papers import bmwlda, kpls, multimode, partitioned, sumap

for paper in (sumap, bmwlda, multimode, kpls, partitioned):
    print(f"\n## {paper.__doc__}", flush=True)
    paper.main()
