// A quarter of a tube, of radii 1 and 2 and height 1: hexahedra and prisms below, pyramids and
// tetrahedra above.
Point(1) = {0, 0, 0};
For i In {0:2}
  Point(2 + i) = {1 + i / 2, 0, 0};
  Point(5 + i) = {0, 1 + i / 2, 0};
  Circle(1 + i) = {2 + i, 1, 5 + i};
EndFor
For i In {0:1}
  Line(4 + i) = {2 + i, 3 + i};
  Line(6 + i) = {5 + i, 6 + i};
  Curve Loop(1 + i) = {4 + i, 2 + i, -6 - i, -1 - i};
  Plane Surface(1 + i) = {1 + i};
EndFor
Transfinite Curve{1:3} = 4;
Transfinite Curve{4:7} = 2;
Transfinite Surface{1, 2};
Recombine Surface{1};
low() = Extrude{0, 0, 0.5}{Surface{1, 2}; Layers{1}; Recombine;};
high() = Extrude{0, 0, 0.5}{Surface{low(0), low(6)};};
Physical Volume("low") = {low(1), low(7)};
Physical Volume("domain") = Volume{:};
Physical Surface("floor") = {1, 2};
Physical Surface("wall") = CombinedBoundary{Volume{:};};
Mesh.MeshSizeMin = 1;
Mesh.ElementOrder = 2;
