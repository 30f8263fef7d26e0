// A quarter of a ring, of radii 1 and 2, in curved quadrilaterals. Groups overlap, lack a name or
// share one across dimensions; one side is in no group; and the nodes carry their parameters.
Point(1) = {0, 0, 0};
Point(2) = {1, 0, 0};
Point(3) = {2, 0, 0};
Point(4) = {0, 2, 0};
Point(5) = {0, 1, 0};
Line(1) = {2, 3};
Circle(2) = {3, 1, 4};
Line(3) = {4, 5};
Circle(4) = {5, 1, 2};
Curve Loop(1) = {1:4};
Plane Surface(1) = {1};
Transfinite Curve{1, 3} = 2;
Transfinite Curve{2, 4} = 5;
Transfinite Surface{1};
Recombine Surface{1};
Physical Curve("ring", 1) = {2, 4};
Physical Curve(7) = {1, -2};
Physical Surface("ring", 1) = {1};
Physical Surface(8) = {1};
Mesh.ElementOrder = 2;
Mesh.SaveAll = 1;
Mesh.SaveParametric = 1;
